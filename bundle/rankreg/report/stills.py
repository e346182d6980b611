"""Still pictures: for lists of cases, and for readers that run no scripts."""

import numpy as np
import PIL.Image
import PIL.ImageFilter
from markupsafe import Markup

from rankreg.geometry.transform import Transform
from rankreg.io.segments import colour_of
from rankreg.report.packing import data_uri, jpeg
from rankreg.report.planes import cut, planes_of
from rankreg.report.view import View

_PIXELS, _QUALITY = 160, 80  # along the scan's longest side; of JPEG
_EDGE_COLOUR = (1, 0.45, 0)
_EDGE_QUANTILE, _FAINTEST_EDGE = 0.8, 3  # of the slopes in a picture; in grey levels a pixel


def still(view: View) -> bytes:
    """A JPEG picture of the planes in a row: the fixed image's edges on the moving one, or else labels on the fixed."""
    pictures = []
    for plane in planes_of(view.grid):
        pixels = plane.pixels(_PIXELS, view.start_mm)
        fixed, moving = (cut(layer.channels[0], pixels, layer.window) for layer in (view.fixed, view.moving[0]))
        if view.mode == "fixed" and view.labels is not None:
            classes = Transform.linear(pixels, view.labels.grid).warp(view.labels).classes[0].cpu().numpy()
            pictures.append(outlined(grey(fixed), classes))
        else:
            pictures.append(with_edges(grey(moving), fixed))
    height = max(len(each) for each in pictures)
    row = np.concatenate([_padded(each, height) for each in pictures], 1)
    return jpeg((255 * row).astype(np.uint8), _QUALITY)


def picture(content: bytes, kind: str, title: str) -> Markup:
    """A "jpeg" or "png" picture, within the page."""
    return Markup('<img alt="{}" src="{}">').format(title, data_uri(content, kind))


def grey(values: np.ndarray) -> np.ndarray:
    return np.stack([values] * 3, -1)


def outlined(pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    edge = (_neighbours(classes) != classes).any(0) & (classes > 0)
    colours = np.array([colour_of(index) for index in range(classes.max() + 1)])
    return np.where(edge[..., None], colours[classes - 1], pixels)


def with_edges(pixels: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Draws the lines along which another picture, of grey levels in [0, 1], is steepest."""
    smooth = PIL.Image.fromarray((255 * other).astype(np.uint8)).filter(PIL.ImageFilter.GaussianBlur(1))
    down, across = np.gradient(np.asarray(smooth, np.float32))
    slope = np.hypot(down, across)
    below, above, right, left = _neighbours(slope)
    is_ridge = np.where(abs(down) > abs(across), (slope > below) & (slope >= above), (slope > right) & (slope >= left))
    edge = is_ridge & (slope > max(np.quantile(slope, _EDGE_QUANTILE), _FAINTEST_EDGE))
    pixels = pixels.copy()
    pixels[edge] = _EDGE_COLOUR
    return pixels


def _neighbours(pixels: np.ndarray) -> np.ndarray:
    """Of each pixel: below, above, to the right and to the left."""
    padded = np.pad(pixels, 1, "edge")
    return np.stack([padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]])


def _padded(pixels: np.ndarray, height: int) -> np.ndarray:
    spare = height - len(pixels)
    return np.pad(pixels, [(spare // 2, spare - spare // 2), (2, 2), (0, 0)])
