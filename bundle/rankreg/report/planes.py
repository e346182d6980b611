"""The planes that a report shows, laid out as radiologists view them."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform

# Which of the axes towards the feet, the back and the left runs across each plane, down it, and to its right.
_PLANES = {"Axial": (0, 1, 2), "Coronal": (1, 0, 2), "Sagittal": (2, 0, 1)}
_MANY_VOXELS = 2e6


@dataclasses.dataclass(frozen=True)
class Plane:
    """A plane along two of a scan's own axes, so that its slices are shown as they were taken."""

    name: str
    scan: Grid
    axes: tuple[int, ...]  # the scan's axes across the plane, down its picture, and to the right
    signs: tuple[int, ...]  # -1 where the scan counts the other way

    @property
    def letters(self) -> str:
        """The anatomical directions of the top, bottom, left and right. A 2-D image has none."""
        if self.scan.ndim == 2:
            return ""
        _, down, right = self._directions.T
        return "".join(map(_letter, (-down, down, -right, right)))

    def pixels(self, longest: int, through_mm: np.ndarray | None = None) -> Grid:
        """Square pixels, `longest` of which span the scan's longest side. By default they cut its middle."""
        pixel_mm = self.scan.extent_mm[self.scan.spans].max() / longest
        height, width = np.maximum(np.round(self.scan.extent_mm[list(self.axes[1:])] / pixel_mm), 2)
        across = self.axes[0]
        centre = np.subtract(self.scan.shape, 1) / 2
        centre[across] = round(centre[across] if through_mm is None else self.scan.indices_of(through_mm)[across])
        return Grid.centred((1, height, width), self._directions * pixel_mm, self.scan.points_at(centre))

    @property
    def _directions(self) -> np.ndarray:
        return self.scan.direction[:, list(self.axes)] * self.signs


def planes_of(scan: Grid) -> Iterator[Plane]:
    """The three planes of a volume, or the one plane of a slice."""
    order, flipped = Grid((2, 2, 2), scan.affine).standard_axes()  # a single slice may face any way
    for name, standard in _PLANES.items():
        axes = tuple(order[axis] for axis in standard)
        if scan.spans[list(axes[1:])].all():
            signs = tuple(1 if axis in flipped else -1 for axis in standard)
            yield Plane(name if scan.ndim == 3 else "Image", scan, axes, signs)


def cut(image: Image, pixels: Grid, window: tuple[float, float]) -> np.ndarray:
    """Grey levels in [0, 1] on a plane's pixels. Black outside the image."""
    values, inside = Transform.linear(pixels, image.grid).resample(image.values[None, None], image.grid, pixels)[
        0, :, 0
    ]
    low, high = window
    return ((values - low) / (high - low or 1)).nan_to_num_(0).clamp_(0, 1).mul_(inside).cpu().numpy()


def place_of(labels: LabelMap) -> np.ndarray | None:
    """Where the three planes meet that each show most of the labels. The centre of two kidneys shows neither."""
    step = 2 if labels.grid.voxels > _MANY_VOXELS else 1
    classes = labels.classes.cpu().numpy()[::step, ::step, ::step]
    indices = classes.nonzero()
    if not indices[0].size:
        return None
    weights = np.bincount(classes[indices])[classes[indices]] ** -0.5  # or the largest structure would decide alone
    return labels.grid.points_at(step * np.array([np.bincount(along, weights).argmax() for along in indices]))


def _letter(direction: np.ndarray) -> str:
    axis = int(np.argmax(abs(direction)))
    return ("RAS" if direction[axis] > 0 else "LPI")[axis]
