"""A chain on a grid: as one `Transform`, or as the places where an image is read."""

import dataclasses
import functools

from rankreg.errors import InputError
from rankreg.geometry.chain import Chain, Step
from rankreg.geometry.grid import Grid
from rankreg.geometry.resampling import Lookup
from rankreg.geometry.steps import NOWHERE, BoundedField, Field, Inverse
from rankreg.geometry.stored import read_chain
from rankreg.geometry.transform import Transform
from rankreg.io.paths import FilePath


def read_transform(*sources: FilePath | Transform, grid: Grid | None = None, moving: Grid | None = None) -> Transform:
    """One map from a chain of them, on the grid of its first field, or else on `grid`."""
    chain = read_chain(sources, grid, moving)
    grid = chain.grid or grid
    if grid is None and not chain.is_linear:
        raise InputError(f"{sources[0]}: has no grid of its own; make it a field with `rankreg apply --compose`")
    return joined(chain, grid or NOWHERE)


def joined(chain: Chain, grid: Grid) -> Transform:
    """As one transform, which is exact at the voxels of `grid`."""
    whole = _joined_without_loss(chain, grid) or Transform.of(Field.sampled(chain, grid, "this chain"))
    return dataclasses.replace(whole, fixed=grid)


def lookup_through(chain: Chain, source: Grid, target: Grid) -> Lookup:
    if (whole := _joined_without_loss(chain, target)) is not None:
        return whole.lookup(source, target, whole.field)
    return Lookup.of(target, lambda indices: source.indices_of(chain(target.points_at(indices))))


def _joined_without_loss(chain: Chain, target: Grid) -> Transform | None:
    """That is possible for one field at most, between matrices."""
    steps = list(chain.steps)
    if sum(not step.is_linear for step in steps) > 1:
        return None
    if isinstance(steps[0], BoundedField) and steps[0].field.grid.matches(target):
        steps[0] = steps[0].field
    transforms = [transform for step in steps if (transform := _as_transform(step))]
    return functools.reduce(Transform.then, transforms) if len(transforms) == len(steps) else None


def _as_transform(step: Step) -> Transform | None:
    if isinstance(step, Inverse) and isinstance(step.forward, Field):
        return Transform.of(step.forward).inverse()
    if isinstance(step, Field):
        return Transform.of(step)
    return step if isinstance(step, Transform) else None
