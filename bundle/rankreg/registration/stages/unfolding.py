"""The last stage: no cell of a field is left folded."""

import dataclasses

import torch

from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.ops.regularity import smallest_jacobian
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.stage import Stage

_LEAST_JACOBIAN = 0.04  # the margin keeps the field unfolded on other grids too, and its inverse well behaved
_LOCAL_ROUNDS = 60


@dataclasses.dataclass(frozen=True)
class Unfolding(Stage):
    def __call__(self, group: ScanGroup) -> ScanGroup:
        return group.with_transforms(each if each.is_linear else unfolded(each) for each in group.transforms)


def unfolded(transform: Transform) -> Transform:
    """Smooth the field wherever it nearly folds, until it nowhere does."""
    field = transform.field
    smooth = filters.gaussian(transform.field_grid.shape, (0.8, 0.8, 0.8))
    for attempt in range(4 * _LOCAL_ROUNDS):
        jacobian = smallest_jacobian(field)
        if jacobian.min() >= _LEAST_JACOBIAN:
            return dataclasses.replace(transform, field=field)
        if attempt < _LOCAL_ROUNDS:
            tight = (jacobian < 2 * _LEAST_JACOBIAN).float()
            field = torch.lerp(field, smooth(field), smooth(tight).mul_(6).clamp_max_(1))
        else:  # a fold that smoothing cannot reach shrinks away with the whole field
            field = 0.95 * smooth(field)
    raise FloatingPointError("the deformation is not finite")
