"""Pictures of a registration."""

import numpy as np
from torch import Tensor

from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.scan import Scan
from rankreg.report.page import Html, table
from rankreg.report.planes import Plane, blend, diverging, grey, mesh, outlined, planes_of

COLUMNS = ("Moving, warped", "Before", "After", "Deformation")
LEGEND = (
    "Before and after: the fixed image is green and the moving image magenta, so what agrees is grey. "
    '"Before" follows the headers, or matches the centres of scans that lie apart. Deformation: the mesh leaves '
    "out the linear part; red is where the moving anatomy is larger (fully at 4×), and blue where it is smaller (at ¼)."
)


def registration_pictures(
    fixed: Scan, moving: Scan, before: Transform, after: Transform, jacobian: Tensor, labels: LabelMap | None = None
) -> Html:
    """Three planes, through `labels` if there are any. They are the moving image's, already warped."""
    rows = []
    for plane in planes_of(after.fixed, labels):
        target = plane.cut(fixed.values, fixed.grid)
        shown = grey(target) if labels is None else outlined(grey(target), plane.cut_labels(labels))
        rows.append([plane.name, plane.figure(shown), *comparison(plane, target, moving, before, after, jacobian)])
    return table(["", "Fixed" if labels is None else "Fixed, with warped labels", *COLUMNS], rows, "pictures")


def comparison(
    plane: Plane, target: np.ndarray, moving: Scan, before: Transform, after: Transform, jacobian: Tensor
) -> list[Html]:
    """The pictures that `COLUMNS` names."""
    start, end = (plane.cut(moving.values, moving.grid, transform) for transform in (before, after))
    ratio = Transform.linear(plane.grid, plane.grid).resample(jacobian[None, None], after.field_grid, plane.grid)
    lines = mesh(after.field_on(plane.grid)[0, 1:, 0].double().cpu().numpy())
    pictures = [plane.figure(pixels) for pixels in (grey(end), blend(target, start), blend(target, end))]
    return [*pictures, plane.figure(diverging(ratio[0, 0, 0].cpu().numpy()), lines)]
