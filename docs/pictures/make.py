"""Draws the manual's pictures, from generated scans. Usage: python docs/pictures/make.py

It runs the commands of docs/jobs.md on the demo's scans, which takes a few minutes, and needs Chromium on the PATH.
"""

import contextlib
import csv
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright
from rankreg import Image, LabelMap, Stack, Transform
from rankreg.cli import main
from rankreg.demo.inputs import write_inputs
from rankreg.losses import LowRankLoss
from rankreg.losses.appearance import APPEARANCES
from rankreg.preprocessing.normalisation import normalised
from rankreg.report.planes import cut, planes_of
from rankreg.report.stills import grey, outlined, with_edges
from rankreg.studies.figures import pictures_figure
from rankreg.training.phantoms import phantom
from rankreg.training.transforms import Noise

HERE = Path(__file__).absolute().parent
VOXEL_MM, MR_WINDOW = 2.0, (0, 950)


def run_the_jobs():
    write_inputs(Path(), VOXEL_MM)
    main(["init", "."])
    for block in re.findall(r"```bash\n(.*?)```", (HERE.parent / "jobs.md").read_text("utf-8"), re.DOTALL):
        for tool, *words in map(shlex.split, block.splitlines()):
            subprocess.run([sys.executable, *(words if tool == "python" else ["-m", tool, *words])], check=True)
    main(shlex.split("register fixed.nii.gz moving.nii.gz --moving-labels moving_labels.nii.gz --out pair"))


class Slice:
    """An axial slice at a height, in the space of an image."""

    def __init__(self, path, height_mm=20):
        self.pixels = next(planes_of(Image.read(path).grid)).pixels(240, np.array([0, 0, height_mm]))

    def values(self, path, window=MR_WINDOW):
        return cut(Image.read(path), self.pixels, window)

    def scan(self, path, window=MR_WINDOW):
        return grey(self.values(path, window))

    def edges(self, fixed, moving):
        return with_edges(self.scan(moving), self.values(fixed))

    def contours(self, path, labels, window=MR_WINDOW):
        labels = LabelMap.read(labels)
        classes = Transform.linear(self.pixels, labels.grid).warp(labels).classes[0].numpy()
        return outlined(self.scan(path, window), classes)

    def heat(self, path, heat, most, window=MR_WINDOW):
        share = self.values(heat, (0, most))[..., None]
        return self.scan(path, window) * (1 - share) + share * [1, 0.55, 0]


def draw(name, panels):
    """A panel is a picture, or a function that plots on its axes."""
    figure = Figure((2.2 * len(panels), 2.7), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.set_title(title, fontsize=10)
        if callable(panel):
            panel(axes)
        else:
            axes.imshow(panel.clip(0, 1))
            axes.set_axis_off()
    figure.savefig(HERE / f"{name}.jpg", dpi=90, pil_kwargs={"quality": 80, "subsampling": 0, "optimize": True})


def draw_pairs():
    t1, template = "t1.nii.gz", "template.nii.gz"
    head = Slice(t1)
    before, after = (head.edges(t1, flair) for flair in ("flair.nii.gz", "contrasts/warped.nii.gz"))
    draw("contrasts", {"T1": head.scan(t1), "its edges on the FLAIR": before, "after registration": after})

    panels = {"template": head.contours(template, "template_labels.nii.gz")}
    panels["its edges on the result"] = head.edges(template, "to_template/warped.nii.gz")
    draw("template", panels | {"its labels on the scan": head.contours(t1, "t1_labels.nii.gz")})

    first, second = (head.values(f"visits/halfway_{role}.nii.gz") for role in ("fixed", "moving"))
    panels = {"first visit": grey(first), "follow-up": grey(second), "difference": grey(0.5 + second - first)}
    growth = colormaps["RdBu_r"](head.values("growth/log_jacobian.nii.gz", (-0.7, 0.7)))
    draw("change", panels | {"log Jacobian; red grew": growth})

    panels = {"before the tumour": head.scan(t1), "with it": head.scan("tumour.nii.gz")}
    panels["on the earlier scan"] = head.edges(t1, "lesion/warped.nii.gz")
    draw("lesion", panels | {"on the template": head.edges(template, "lesion_to_template/warped.nii.gz")})


def draw_radiotherapy():
    ct, mr, soft_tissue = Slice("ct", 24), Slice("mr", 32), (-60, 140)
    panels = {"contour, drawn on MR": mr.contours("mr", "mr/rtstruct.dcm")}
    panels["carried to CT"] = ct.contours("ct", "contours_on_ct.dcm", soft_tissue)
    panels["dose, planned on CT"] = ct.heat("ct", "ct/rtdose.dcm", 90, soft_tissue)
    draw("radiotherapy", panels | {"carried to MR": mr.heat("mr", "dose_on_mr.dcm", 90)})


def draw_series():
    chest = Slice("heart_labels.nii.gz", 0)
    before, after = (
        np.stack([chest.values(frame) for frame in Stack.read_series(path).frames])
        for path in ("dce.nii.gz", "dce_motion/corrected.nii.gz")
    )
    column, frame = int(0.61 * before.shape[2]), grey(before[-1])
    frame[:, column] = 1, 0.45, 0
    lines = [grey(series[:, :, column].T.repeat(30, 1)) for series in (before, after)]
    draw("series", {"a line of the image": frame, "over time": lines[0], "after correction": lines[1]})


def draw_labels():
    target, head = "fixed.nii.gz", Slice("fixed.nii.gz", 4)
    panels = {"target": head.scan(target), "labels": head.contours(target, "segmented/labels.nii.gz")}
    draw("atlases", panels | {"uncertainty": head.heat(target, "segmented/uncertainty.nii.gz", 0.5)})

    def curve(axes):
        rows = [row for row in csv.DictReader(Path("network/log.csv").read_text().splitlines()) if row["dice"]]
        axes.plot([float(row["step"]) for row in rows], [float(row["dice"]) for row in rows], "o-")
        axes.set_xlabel("step")

    head = Slice(target)
    before, after = (head.edges(target, moving) for moving in ("moving.nii.gz", "with_network/warped.nii.gz"))
    draw("training", {"validation Dice": curve, "before": before, "with the network": after})


def photograph_pages():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1100, "height": 740})
        tab.goto(Path("pair/report.html").absolute().as_uri())
        tab.get_by_text("Edges", exact=True).click()
        tab.wait_for_selector("[aria-busy=false]")
        tab.screenshot(path=HERE / "viewer.jpg", quality=70)
        tab.goto(Path("study/index.html").absolute().as_uri())
        tab.get_by_text("Accept", exact=True).first.click()
        tab.set_viewport_size({"width": 1100, "height": 520})
        tab.get_by_text("Cases, worst first").evaluate("heading => heading.scrollIntoView()")
        tab.wait_for_function("() => [...document.images].slice(0, 2).every(image => image.complete)")
        tab.screenshot(path=HERE / "cohort.jpg", quality=70)


def draw_the_studies_pictures():
    (image, truth), middle = phantom(1, (48, 96, 96), 2.0), 24
    clean = normalised(image.values)[middle]
    noisy = Noise("gaussian", 0.2)(clean, torch.Generator().manual_seed(0))
    ranks = {f"rank {rank}": LowRankLoss(rank).approximation(noisy[None, None])[0, 0] for rank in (12, 24, 48)}
    pictures_figure(HERE / "projection.png", {"clean": clean, "noisy": noisy, **ranks})

    subject = normalised(image.values)[None, None], truth.one_hot(truth.ids), (2, 2, 2)
    maps = {name: normalised(model(*subject)[0, 0])[middle] for name, model in APPEARANCES.items()}
    pictures_figure(HERE / "appearance.png", {"image": clean, **maps})


def draw_all():
    draw_pairs()
    draw_radiotherapy()
    draw_series()
    draw_labels()
    photograph_pages()
    draw_the_studies_pictures()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_the_jobs()
        draw_all()
