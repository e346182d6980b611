"""What pages hold, apart from how a browser shows it."""

import io
import re

import numpy as np
import PIL.Image
import pytest
import rankreg
import torch
from rankreg import Image, LabelMap, Transform
from rankreg.geometry.grid import Grid
from rankreg.registration.solver import METRICS
from rankreg.report import methods
from rankreg.report.stills import still
from rankreg.report.view import Layer, View
from rankreg.report.viewer import viewer
from rankreg.workflows.cohort import case
from support import csv_rows, itk_phantom, make_folder


def grid_of(shape):
    return Grid.centred(shape, np.eye(3)[::-1], np.zeros(3))


def test_even_pure_noise_of_256_cubed_voxels_stays_under_8_mb():
    grid, generator = grid_of((256,) * 3), torch.Generator().manual_seed(0)
    noise = Image(torch.rand(grid.shape, generator=generator), grid)
    blocks = torch.randint(200, (32, 1, 32, 1, 32, 1), generator=generator, dtype=torch.int16)
    labels = LabelMap(blocks.expand(32, 8, 32, 8, 32, 8).reshape(grid.shape), np.arange(200), grid)
    layer = Layer.of("Noise", [noise])
    assert len(viewer(View(layer, [layer, layer], "overlay", labels, Transform.linear(grid, grid), noise))) < 7.9e6


def test_a_still_draws_the_fixed_edges_on_the_moving_image_despite_missing_voxels():
    grid = grid_of((1, 40, 80))
    fixed, moving = torch.zeros(grid.shape), torch.zeros(grid.shape)
    fixed[..., :20], moving[..., :40], moving[:, :5] = 1, 1, torch.nan  # on the patient's left, so the picture's right
    view = View(Layer.of("", [Image(fixed, grid)]), [Layer.of("", [Image(moving, grid)])], "edges")
    red, _, blue = np.asarray(PIL.Image.open(io.BytesIO(still(view)))).astype(int)[10].T
    assert np.argmax(red - blue) / len(red) == pytest.approx(0.75, abs=0.02)
    assert np.argmax(blue > 128) / len(red) == pytest.approx(0.5, abs=0.02)
    assert "NaN" not in re.sub(r'"data:.*?"', "", viewer(view)).partition("application/json")[2].partition("</")[0]


def test_the_methods_follow_what_ran_and_cite_just_that():
    (fixed, _), (moving, labels) = (itk_phantom(seed, (16, 24, 24), 6.0) for seed in (0, 3))
    rigid = methods.methods_of(rankreg.register(fixed, moving, transform="rigid", moving_mask=labels).summary())
    result = rankreg.register(fixed, moving, metric="mi", subjects="different", initial="identity")
    free = methods.methods_of(result.summary())
    texts = [" ".join(each.sentences) for each in (rigid, free)]
    for words in ("rigid", "mask"):
        assert words in texts[0] and words not in texts[1]
    for words in ("dense", "mutual information", "given transform"):
        assert words in texts[1] and words not in texts[0]
    finest_mm = min(getattr(stage, "spacing_mm", np.inf) for stage in result.plan.stages)
    assert f" {finest_mm:.2g} mm" in texts[1]
    assert free.references[int(re.search(r"mutual information \[(\d)\]", texts[1])[1]) - 1].startswith("Maes")
    for each, text in zip((rigid, free), texts, strict=True):
        assert list(dict.fromkeys(map(int, re.findall(r"\[(\d+)\]", text)))) == list(range(1, len(each.references) + 1))


def test_every_similarity_has_its_words():
    assert set(methods.SIMILARITIES) == set(METRICS)


def test_cases_in_different_spaces_have_no_mean_and_a_faulty_picture_costs_no_case(
    here, monkeypatch, cohort_in_this_process
):
    make_folder(here, (0, 3))
    pairs = "images/case00.nii.gz,images/case03.nii.gz\nimages/case03.nii.gz,images/case00.nii.gz"
    (here / "cases.csv").write_text(f"fixed,moving\n{pairs}")
    rankreg.run_cohort("cases.csv", "out", workers=1, transform="rigid")
    index = (here / "out/index.html").read_text("utf-8")
    assert index.count("preview.jpg") == 2 and "Mean image" not in index
    monkeypatch.setattr(case, "write_previews", lambda *_, **__: 1 / 0)
    rankreg.run_cohort("cases.csv", "faulty", workers=1, transform="rigid")
    assert "failed" not in [row["status"] for row in csv_rows(here / "faulty/summary.csv")]
    assert "preview.jpg" not in (here / "faulty/index.html").read_text("utf-8")
