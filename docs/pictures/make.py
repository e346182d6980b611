"""Draws the manual's pictures of generated phantoms. Usage: python docs/pictures/make.py"""

from pathlib import Path

import rankreg
import torch
from matplotlib.figure import Figure
from rankreg.losses import LowRankLoss
from rankreg.losses.appearance import APPEARANCES
from rankreg.preprocessing.normalisation import normalised
from rankreg.report.planes import blend, grey, outlined
from rankreg.studies.figures import pictures_figure
from rankreg.training.phantoms import phantom
from rankreg.training.transforms import Noise

HERE, MIDDLE = Path(__file__).parent, 24
(fixed, truth), (moving, labels) = (phantom(seed, (48, 96, 96), 2.0) for seed in (1, 4))
result = rankreg.register(fixed, moving)
first, second, warped = (normalised(image.values)[MIDDLE].numpy() for image in (fixed, moving, result.warped))
panels = {
    "fixed": grey(first),
    "moving": outlined(grey(second), labels.classes[MIDDLE].numpy()),
    "before": blend(first, second),
    "after": blend(first, warped),
    "labels carried over": outlined(grey(first), result.warp(labels).classes[MIDDLE].numpy()),
}
figure = Figure((9, 2.05), layout="constrained")
for axes, (title, pixels) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
    axes.imshow(pixels, origin="lower")
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig(HERE / "example.png", dpi=90)

noisy = Noise("gaussian", 0.2)(torch.from_numpy(first), torch.Generator().manual_seed(0))
ranks = {f"rank {rank}": LowRankLoss(rank).approximation(noisy[None, None])[0, 0] for rank in (12, 24, 48)}
pictures_figure(HERE / "projection.png", {"clean": torch.from_numpy(first), "noisy": noisy, **ranks})

subject = normalised(fixed.values)[None, None], truth.one_hot(truth.ids), (2, 2, 2)
maps = {name: normalised(model(*subject)[0, 0])[MIDDLE] for name, model in APPEARANCES.items()}
pictures_figure(HERE / "appearance.png", {"image": torch.from_numpy(first), **maps})
