"""What a report lets a person look at: images that all lie in the fixed scan's space, each on its own grid."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.intensity import spread_sample, useful_range
from rankreg.geometry.transform import Transform
from rankreg.report.planes import place_of

Mode = Literal["overlay", "edges", "checkerboard", "fixed", "moving"]
_FEWEST_BODY_SAMPLES = 100
_MOST_WHITE = 3  # times the body's median


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    name: str
    channels: Sequence[Image]  # one; or red, green and blue
    window: tuple[float, float]  # the values that are black and white at first
    is_ct: bool = False

    @classmethod
    def of(cls, name: str, channels: Sequence[Image], is_ct: bool = False) -> "Layer":
        lows, highs = zip(*(useful_range(channel.values) for channel in channels), strict=True)
        low, high = min(lows), max(highs)
        if len(channels) == 3:
            low = 0  # or a stain would change its hue
        elif not is_ct:
            high = _white_level(channels[0], low, high)
        return cls(name, channels, (low, high), is_ct)

    def showing(self, name: str, channels: Sequence[Image]) -> "Layer":
        """Another state of the same scan, in the same window."""
        return dataclasses.replace(self, name=name, channels=channels)

    def placed(self, linear: Transform) -> "Layer":
        """Where a linear transform puts this layer. Only its grid changes, so it is not resampled twice."""
        grid = self.channels[0].grid
        grid = Grid(grid.shape, np.linalg.inv(linear.matrix) @ grid.affine)
        return self.showing(self.name, [dataclasses.replace(channel, grid=grid) for channel in self.channels])


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    fixed: Layer
    moving: Sequence[Layer]  # what the fixed layer can be compared with; the first is shown first
    mode: Mode
    labels: LabelMap | None = None
    transform: Transform | None = None  # whose mesh is drawn over `volume_ratio`
    volume_ratio: Image | None = None
    uncertainty: Image | None = None

    @property
    def grid(self) -> Grid:
        return self.fixed.channels[0].grid

    @functools.cached_property
    def start_mm(self) -> np.ndarray | None:
        """Where the planes meet at first: within the labels, or None for the middle."""
        return None if self.labels is None else place_of(self.labels)


def _white_level(image: Image, low: float, high: float) -> float:
    """Taken from the body alone: air around a head would make its white matter glare, and a hot spot darken a PET."""
    sample = spread_sample(image.values.cpu().numpy())
    sample = sample[np.isfinite(sample)].clip(low) - low
    body = sample[sample > sample.sum() / max(sample.size, 1)]
    if body.size < _FEWEST_BODY_SAMPLES:
        return high
    middle, top = np.quantile(body, [0.5, 0.995]).tolist()
    return low + min(top, _MOST_WHITE * middle)


def reduced(grid: Grid, most_voxels: float) -> Grid:
    """The same extent in at most so many voxels. The finest axes give way first."""
    shape, spacing_mm = grid.shape, grid.spacing_mm[grid.spans].min()
    while np.prod(shape) > most_voxels:
        spacing_mm *= 1.02
        shape = tuple(np.minimum(grid.shape, grid.shape_at(spacing_mm)))
    return grid.resized(shape)
