"""The studies' figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from rankreg.io.atomic import replacing


def lines_figure(path: Path, along: str, x: Sequence[float], dice: Mapping[str, Sequence[float]]) -> None:
    figure = Figure((5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for title, values in dice.items():
        axes.plot(x, 100 * np.array(values), "o-", label=title)
    axes.set(xlabel=along, ylabel="mean Dice (%)", xticks=x)
    axes.legend(fontsize="small")
    _save(figure, path)


def pictures_figure(path: Path, panels: Mapping[str, Tensor]) -> None:
    """Slices in [0, 1], side by side."""
    figure = Figure((1.7 * len(panels), 2.1), layout="constrained")
    for axes, (title, pixels) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(pixels.numpy(), "gray", vmin=0, vmax=1, origin="lower")
        axes.set_title(title)
        axes.set_axis_off()
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)
