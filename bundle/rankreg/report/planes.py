"""The planes that a report shows, and pictures on them."""

import base64
import dataclasses
import io
from collections.abc import Iterator

import numpy as np
import PIL.Image
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.io.segments import colour_of
from rankreg.report.page import Html

_PIXELS = 260  # along the scan's longest side
_MESH_PIXELS = 10


@dataclasses.dataclass(frozen=True)
class Plane:
    """Square pixels through a scan, laid out as radiologists view them."""

    name: str
    grid: Grid

    def letter(self, axis: int, sign: int) -> str:
        """The anatomical direction of going along (1: down, 2: right) or against an axis of the picture."""
        direction = sign * self.grid.direction[:, axis]
        world = int(np.argmax(abs(direction)))
        return ("RAS" if direction[world] > 0 else "LPI")[world]

    def cut(self, volume: Tensor, grid: Grid, transform: Transform | None = None) -> np.ndarray:
        """The first channel of a volume on this plane, or where `transform` takes it. Black outside."""
        values, inside = (transform or Transform.linear(grid, grid)).resample(volume[:, :1], grid, self.grid)[0, :, 0]
        return (values * inside).cpu().numpy()

    def cut_labels(self, labels: LabelMap) -> np.ndarray:
        return Transform.linear(self.grid, labels.grid).warp(labels).classes[0].cpu().numpy()

    def figure(self, pixels: np.ndarray, drawing: str = "") -> Html:
        """Inline SVG of an RGB picture in [0, 1], with a drawing over it and orientation letters."""
        height, width = self.grid.shape[1:]
        png = io.BytesIO()
        PIL.Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8)).save(png, "png", compress_level=1)
        places = (
            (1, -1, width / 2, 9),
            (1, 1, width / 2, height - 9),
            (2, -1, 8, height / 2),
            (2, 1, width - 8, height / 2),
        )
        letters = "".join(f'<text x="{x}" y="{y}">{self.letter(axis, sign)}</text>' for axis, sign, x, y in places)
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        image = f'<image width="{width}" height="{height}" href="{source}"/>'
        return Html(f'<svg viewBox="0 0 {width} {height}" width="{width}" role="img">{image}{drawing}{letters}</svg>')


def planes_of(scan: Grid, labels: LabelMap | None = None) -> Iterator[Plane]:
    """The three planes along a scan's own axes, or the one plane of a 2-D image. They pass through `labels`."""
    upright = Grid((2, 2, 2), scan.affine).reoriented().direction  # a single slice may face any way
    lengths = abs(upright.T @ scan.direction) @ (scan.extent_mm * scan.spans)
    pixel_mm, inside = lengths.max() / _PIXELS, _point_in(labels) if labels else None
    for name, normal, up, left in (("Axial", 0, 1, 2), ("Coronal", 1, 0, 2), ("Sagittal", 2, 0, 1)):
        if min(lengths[up], lengths[left]) > 1e-3 * lengths.max():
            shape = (1, *(max(round(lengths[axis] / pixel_mm), 2) for axis in (up, left)))
            steps = np.stack([upright[:, normal], -upright[:, up], -upright[:, left]], 1) * pixel_mm
            shift = 0 if inside is None else upright[:, normal] * (upright[:, normal] @ (inside - scan.centre_mm))
            yield Plane(name if scan.ndim == 3 else "Image", Grid.centred(shape, steps, scan.centre_mm + shift))


def _point_in(labels: LabelMap) -> np.ndarray | None:
    """Where the three planes meet that each hold most labelled voxels. The centre of two kidneys shows neither."""
    labelled = labels.classes.cpu().numpy() > 0
    index = [labelled.sum(tuple({0, 1, 2} - {axis})).argmax() for axis in range(3)]
    return labels.grid.affine[:3] @ [*index, 1] if labelled.any() else None


def palette(count: int) -> np.ndarray:
    return np.array([colour_of(index) for index in range(count)]).reshape(-1, 3)


def grey(values: np.ndarray) -> np.ndarray:
    return np.stack([values] * 3, -1)


def blend(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Green and magenta, which add up to grey where the two agree."""
    return np.stack([moving, fixed, moving], -1)


def outlined(pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    padded = np.pad(classes, 1, "edge")
    neighbours = np.stack([padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]])
    edge = (neighbours != classes).any(0) & (classes > 0)
    return np.where(edge[..., None], palette(classes.max() + 1)[classes - 1], pixels)


def diverging(ratio: np.ndarray) -> np.ndarray:
    """White at 1, full blue at a quarter and full red at four times."""
    level = (np.log2(np.maximum(ratio, 1e-6)) / 2).clip(-1, 1)[..., None]
    return 1 - abs(level) * (1 - np.where(level > 0, [0.7, 0.09, 0.17], [0.13, 0.4, 0.67]))


def mesh(offsets: np.ndarray) -> str:
    """SVG lines of a square mesh, each point moved by `offsets` (2, y, x) in pixels."""
    points = (np.indices(offsets.shape[1:]) + offsets + 0.5)[::-1].transpose(1, 2, 0).round(1)
    first = _MESH_PIXELS // 2
    lines = [*points[first::_MESH_PIXELS, ::4], *points.swapaxes(0, 1)[first::_MESH_PIXELS, ::4]]
    return '<path d="' + "".join("M" + " ".join(map(str, line.ravel().tolist())) for line in lines) + '"/>'
