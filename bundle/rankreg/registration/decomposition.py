"""A transform taken apart: its linear part, the deformation that is left, and its two halves."""

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, translation
from rankreg.ops.fields import turned
from rankreg.preprocessing.scan import Scan

_FITTED_SIDE = 24  # points across the body


def fitted_matrix(points: np.ndarray, targets: np.ndarray, rigid: bool) -> np.ndarray:
    """The rigid or affine map that takes points (n, 3) nearest to their targets.

    What the points leave open, as those of a line or a plane do, stays as it is.
    """
    centre, target_centre = points.mean(0), targets.mean(0)
    near, far = points - centre, targets - target_centre
    as_it_is = (1e-9 * np.sum(near**2) + 1e-30) * np.eye(3)
    matrix = np.eye(4)
    if rigid:
        left, _, right = np.linalg.svd(far.T @ near + as_it_is)
        matrix[:3, :3] = left * [1, 1, np.linalg.det(left @ right)] @ right
    else:
        matrix[:3, :3] = (far.T @ near + as_it_is) @ np.linalg.inv(near.T @ near + as_it_is)
    return translation(target_centre) @ matrix @ translation(-centre)


def with_linear_part(transform: Transform, fixed: Scan, rigid: bool) -> Transform:
    """The same map, whose matrix is its best rigid or affine fit within the body. Its field only deforms."""
    if transform.is_linear:
        return transform
    coarse = fixed.at(fixed.grid.mean_of(fixed.grid.extent_mm) / _FITTED_SIDE)
    body = coarse.foreground[0, 0].cpu().numpy()
    points = np.argwhere(body >= body.max() / 2) @ coarse.grid.affine[:3, :3].T + coarse.grid.affine[:3, 3]
    matrix, nodes = fitted_matrix(points, transform(points), rigid), transform.field_grid
    rest = nodes.inverse @ np.linalg.solve(matrix, transform.matrix) @ nodes.affine
    field = turned(transform.field, rest, rest - np.eye(4))
    return dataclasses.replace(transform, matrix=matrix, field=field)


def halves(transform: Transform) -> tuple[Transform, Transform]:
    """The maps from the scans' mid-space to the fixed scan and to the moving one, for a result of `with_linear_part`.

    Both scans are then turned, deformed and interpolated alike, which a measure of change needs.
    """
    fixed = transform.fixed
    left, stretches, right = np.linalg.svd(transform.matrix[:3, :3])
    half = np.eye(4)
    turn = Rotation.from_matrix(left @ right * np.sign(np.linalg.det(left @ right)))
    half[:3, :3] = (turn**0.5).as_matrix() @ (right.T * np.sqrt(stretches)) @ right
    centre_mm = (fixed.centre_mm + transform.matrix[:3] @ [*fixed.centre_mm, 1]) / 2
    middle = Grid.centred(fixed.shape, fixed.affine[:3, :3], centre_mm).like(fixed)
    half = translation(centre_mm) @ half @ translation(-fixed.centre_mm)
    back = Transform(fixed, middle, half, transform.field / 2, transform.field_grid).inverse()
    to_fixed = dataclasses.replace(back, inverse_of=None)
    return to_fixed, to_fixed.then(transform)
