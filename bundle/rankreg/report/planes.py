"""The planes that a report shows, and pictures on them."""

import base64
import dataclasses
import io
from collections.abc import Iterator

import numpy as np
import PIL.Image

from rankreg.geometry.grid import Grid

_PIXELS = 260  # along the scan's longest side
_MESH_PIXELS = 10
_PALETTE = np.array([(255, 209, 0), (0, 200, 255), (255, 92, 92), (120, 230, 80), (230, 130, 255), (255, 150, 40)])


@dataclasses.dataclass(frozen=True)
class Plane:
    """Square pixels through the middle of a scan, laid out as radiologists view them."""

    name: str
    grid: Grid

    def letter(self, axis: int, sign: int) -> str:
        """The anatomical direction of going along (1: down, 2: right) or against an axis of the picture."""
        direction = sign * self.grid.direction[:, axis]
        world = int(np.argmax(abs(direction)))
        return ("RAS" if direction[world] > 0 else "LPI")[world]

    def figure(self, pixels: np.ndarray, drawing: str = "") -> str:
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
        return f'<svg viewBox="0 0 {width} {height}" width="{width}" role="img">{image}{drawing}{letters}</svg>'


def planes_of(scan: Grid) -> Iterator[Plane]:
    """The three planes along a scan's own axes, or the one plane of a 2-D image."""
    axes = [int(axis) for axis in np.argsort(-abs(scan.direction[2]), kind="stable")[:1]]
    axes += sorted({0, 1, 2} - set(axes), key=lambda axis: -abs(scan.direction[1, axis]))
    superior, anterior, right = axes
    towards = {axis: scan.direction[:, axis] * np.sign(scan.direction[2 - i, axis]) for i, axis in enumerate(axes)}
    pixel_mm = scan.extent_mm[scan.spans].max() / _PIXELS
    views = (
        ("Axial", superior, anterior, right),
        ("Coronal", anterior, superior, right),
        ("Sagittal", right, superior, anterior),
    )
    for name, normal, up, left in views:
        if scan.spans[up] and scan.spans[left]:
            shape = (1, *(max(round(scan.extent_mm[axis] / pixel_mm), 2) for axis in (up, left)))
            steps = np.stack([towards[normal], -towards[up], -towards[left]], 1) * pixel_mm
            yield Plane(name if scan.ndim == 3 else "Image", Grid.centred(shape, steps, scan.centre_mm))


def grey(values: np.ndarray) -> np.ndarray:
    return np.stack([values] * 3, -1)


def blend(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Green and magenta, which add up to grey where the two agree."""
    return np.stack([moving, fixed, moving], -1)


def outlined(pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    padded = np.pad(classes, 1, "edge")
    neighbours = np.stack([padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]])
    edge = (neighbours != classes).any(0) & (classes > 0)
    return np.where(edge[..., None], _PALETTE[(classes - 1) % len(_PALETTE)] / 255, pixels)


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
