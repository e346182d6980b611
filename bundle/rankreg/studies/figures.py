"""The figures of the low-rank study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from rankreg.io.atomic import replacing
from rankreg.losses import LowRankLoss


def rank_figure(path: Path, ranks: Sequence[float], dice_by_sigma: Mapping[float, Sequence[float]]) -> None:
    figure = Figure((5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for sigma, dice in dice_by_sigma.items():
        axes.plot(ranks, 100 * np.array(dice), "o-", label=f"σ = {sigma:g}")
    axes.set(xlabel="rank, as a fraction of the slice's side", ylabel="mean Dice (%)", xticks=ranks)
    axes.legend(title="Gaussian noise", fontsize="small")
    _save(figure, path)


def projection_figure(path: Path, clean: Tensor, noisy: Tensor, ranks: Sequence[float]) -> None:
    """One slice, with noise, and the noisy slice as the loss sees it at each rank."""
    panels = {"clean": clean, "noisy": noisy}
    for loss in map(LowRankLoss, ranks):
        panels[f"rank {loss.rank_for(noisy.shape)}"] = loss.approximation(noisy[None, None])[0, 0]
    figure = Figure((1.7 * len(panels), 2.1), layout="constrained")
    for axes, (title, pixels) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(pixels, "gray", vmin=0, vmax=1, origin="lower")
        axes.set_title(title)
        axes.set_axis_off()
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)
