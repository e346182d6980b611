"""A CUDA GPU against the CPU, whose results the other tests check."""

import numpy as np
import pytest
import rankreg
import torch
from monai.bundle import ConfigParser
from rankreg.losses import LowRankLoss
from rankreg.ops import filters
from support import ROOT, itk_phantom, mean_dice

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
SUBJECTS = [itk_phantom(seed) for seed in range(5)]
IMAGES = [image for image, _ in SUBJECTS]


def apart_mm(first, second):
    return float((first.displacement_mm() - second.displacement_mm()).norm(dim=0).mean())


@pytest.mark.parametrize("options", [{}, {"transform": "affine"}, {"metric": "mi"}, {"metric": "low_rank"}], ids=str)
def test_a_pair_registers_alike(options, tmp_path):
    on_cpu, on_gpu = (rankreg.register(*IMAGES[:2], device=device, **options) for device in ("cpu", "cuda"))
    assert apart_mm(on_cpu.transform, on_gpu.transform) < 0.1
    on_gpu.save(tmp_path, SUBJECTS[1][1])
    assert on_gpu.doubts == on_cpu.doubts


def test_a_group_registers_alike(tmp_path):
    on_cpu, on_gpu = (rankreg.register_group(IMAGES, device=device) for device in ("cpu", "cuda"))
    assert max(map(apart_mm, on_cpu.transforms, on_gpu.transforms)) < 0.1
    on_gpu.save(tmp_path)


@pytest.mark.parametrize("fusion", ["learned", "local", "mvmm", "vote"])
def test_atlases_segment_alike(fusion, tmp_path):
    on_cpu, on_gpu = (rankreg.segment(IMAGES[0], SUBJECTS[1:], fusion=fusion, device=on) for on in ("cpu", "cuda"))
    assert mean_dice(on_cpu.labels.array, on_gpu.labels.array) > 0.98
    on_gpu.save(tmp_path)


def test_the_low_rank_loss_is_the_same():
    warped, fixed = torch.rand(2, 2, 1, 20, 48, 40, generator=torch.Generator().manual_seed(0))
    loss = LowRankLoss(axis="all")
    assert float(loss(warped.cuda(), fixed.cuda())) == pytest.approx(float(loss(warped, fixed)), 1e-4)


@pytest.mark.parametrize("overlays", [[], ["ncc", "slices"], ["mvmm", "group"], ["weakly"]], ids=str)
def test_replayed_steps_match_plain_ones(overlays, tmp_path):
    def losses(cuda_graph):
        files = [ROOT / "configs" / f"{name}.json" for name in ("train", *overlays)]
        options = {"cuda_graph": cuda_graph, "output_dir": str(tmp_path), "learning_rate": 3e-4}
        torch.manual_seed(0)
        trainer = ConfigParser(ConfigParser.load_config_files(files) | options).get_parsed_content("train#trainer")
        for _, batch in zip(range(12), trainer.data_loader, strict=False):
            yield float(trainer._iteration(trainer, batch)["loss"])
            for size in range(2, 600 * cuda_graph):  # scans of other sizes push the graph's filters out of their cache
                filters.gaussian((size % 30 + 1, 1, 1), (size, 0, 0)).bands[0].like(trainer.gradient_norm)

    np.testing.assert_allclose(list(losses(True)), list(losses(False)), rtol=0.02)
