"""Stages that relate a series' transforms to each other: smooth in time, and seen from one frame."""

import dataclasses

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d

from rankreg.geometry.grid import Grid
from rankreg.ops.sampling import compose
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.template import mean_matrix

_REACH_SIGMAS = 4


@dataclasses.dataclass(frozen=True)
class TemporalSmoothing(Stage):
    """A Gaussian mean over time of the rigid motions, and of the fields, which share a grid."""

    sigma_frames: float
    cyclic: bool = False  # the first frame follows the last

    def __call__(self, group: ScanGroup) -> ScanGroup:
        matrices = self._smoothed(np.stack([each.matrix for each in group.transforms]))
        fields = torch.stack([each.field for each in group.transforms]).cpu().numpy()
        for rows in np.moveaxis(fields, -2, 0):  # a row at a time, as smoothing makes two copies
            rows[:] = self._smoothed(rows)
        return group.with_transforms(
            dataclasses.replace(
                old,
                matrix=mean_matrix(matrix[None], group.fixed.grid.centre_mm, rigid=True),  # the nearest rigid one
                field=torch.from_numpy(field).to(old.field),
            )
            for old, matrix, field in zip(group.transforms, matrices, fields, strict=True)
        )

    def _smoothed(self, curves: np.ndarray) -> np.ndarray:
        """Along the first axis. Open ends carry on at their slope, so that a steady drift is kept whole."""
        if self.cyclic:
            return gaussian_filter1d(curves, self.sigma_frames, 0, mode="wrap", truncate=_REACH_SIGMAS)
        reach = int(_REACH_SIGMAS * self.sigma_frames) + 1
        padded = np.pad(curves, [(reach, reach)] + [(0, 0)] * (curves.ndim - 1), "reflect", reflect_type="odd")
        return gaussian_filter1d(padded, self.sigma_frames, 0, truncate=_REACH_SIGMAS)[reach:-reach]


@dataclasses.dataclass(frozen=True)
class Referencing(Stage):
    """Moves the common space to one frame, whose transform becomes the identity. The fields share a grid."""

    frame: int

    def __call__(self, group: ScanGroup) -> ScanGroup:
        reference = group.transforms[self.frame]
        back = np.linalg.inv(reference.matrix)
        found = [dataclasses.replace(each, matrix=each.matrix @ back) for each in group.transforms]
        if not reference.is_linear:
            undone = reference.deformation().inverse().field_on(reference.field_grid)
            nodes = Grid(reference.field_grid.shape, reference.matrix @ reference.field_grid.affine)
            found = [dataclasses.replace(each, field=compose(each.field, undone), field_grid=nodes) for each in found]
        still = found[self.frame]
        found[self.frame] = dataclasses.replace(still, matrix=np.eye(4), field=torch.zeros_like(still.field))
        return group.with_transforms(found)
