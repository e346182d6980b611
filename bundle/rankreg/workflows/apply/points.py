"""`apply` for lists of points. Nothing here imports torch, which takes longer than the whole job."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankreg.errors import InputError, refuse_unused
from rankreg.geometry.chain import Chain
from rankreg.geometry.grid import Grid
from rankreg.geometry.steps import BoundedField
from rankreg.io.output import staged_file
from rankreg.io.paths import FilePath, name_of
from rankreg.io.points import Points
from rankreg.workflows.apply.spaces import Spaces, files_of


def points_to_file(
    transform: FilePath,
    source: FilePath,
    out: FilePath,
    *,
    overwrite: bool = False,
    inverse: bool = False,
    reference: FilePath | None = None,
    then: Sequence[FilePath] = (),
    scan: FilePath | None = None,
    coordinates: str | None = None,
    **for_voxels: Any,
) -> None:
    refuse_unused(f"{source}: holds points", **for_voxels)
    with staged_file(out, overwrite, [source, *files_of([transform, *then], reference, scan)]) as file:
        move_points(source, Spaces.of([transform, *then], inverse, reference, scan), coordinates).save(file)


def move_points(source: Any, spaces: Spaces, coordinates: str | None) -> Points:
    name, in_voxels = name_of(source, "points"), str(coordinates).lower() in ("voxels", "pixels")
    points = source if isinstance(source, Points) else Points.read(source, "RAS" if in_voxels else coordinates)
    if points.states_its_system and str(coordinates or points.system).upper() != points.system:
        raise InputError(f"{name}: says itself what its coordinates mean, so --coordinates would have no effect")
    chain = spaces.chain()
    if len(chain.steps) == 1 and isinstance(chain.steps[0], BoundedField):  # a point just outside follows the rest
        chain = Chain([chain.steps[0].field])
    if len(points.axes) == 2 and not chain.is_planar:
        raise InputError(f"{name}: has no z column, and the transform is 3-D")
    onto = spaces.reference or (None if spaces.inverse else chain.grid)
    if in_voxels and (spaces.scan is None or onto is None):
        raise InputError(f"{name}: points in voxels need --scan, the image that they lie on, and --reference")
    start = spaces.scan.points_at(points.ras_mm[:, ::-1]) if in_voxels and spaces.scan else points.ras_mm
    moved = (chain if spaces.inverse else chain.inverse())(start)
    if chain.grid and not chain.is_linear:
        _check_reached(start if spaces.inverse else moved, chain.grid, name)
    return dataclasses.replace(points, ras_mm=onto.indices_of(moved)[:, ::-1] if in_voxels and onto else moved)


def _check_reached(fixed_points: np.ndarray, grid: Grid, name: str) -> None:
    """A list that misses the field altogether is in voxels or in the other coordinate system."""
    offsets = abs((fixed_points - grid.centre_mm) @ grid.direction)
    if not (offsets < 0.6 * grid.extent_mm)[:, grid.spans].all(1).any():
        raise InputError(f"{name}: no point lies within the field; if they are not RAS mm, say so with --coordinates")
