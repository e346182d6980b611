"""A free deformation, as two people's anatomy or a beating heart needs."""

import dataclasses
import functools

from rankreg.registration.group import ScanGroup
from rankreg.registration.optimizers import Diffeomorphic
from rankreg.registration.solver import Descent


@dataclasses.dataclass(frozen=True)
class Deformable(Descent):
    """Small smooth steps along the similarity's force, composed with the field."""

    field_spacing_vox: float = 2.0  # between the field's nodes
    force_sigma_vox: float = 2.0  # smooths each step
    field_sigma_vox: float = 0.6  # smooths the field after each step
    anchored: bool = False  # smooth only the change since this stage began, and keep earlier detail

    def __call__(self, group: ScanGroup) -> ScanGroup:
        optimizer = functools.partial(
            Diffeomorphic,
            field_spacing_vox=self.field_spacing_vox,
            force_sigma_vox=self.force_sigma_vox,
            field_sigma_vox=self.field_sigma_vox,
            anchored=self.anchored,
            # A user's own similarity may have any scale.
            least_force=1e-20 if "own" in self.metrics else None,
        )
        return self.descend(group, optimizer)
