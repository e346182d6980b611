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
    last_step: float = 0.8  # as a share of the first
    momentum: float = 0.8  # the share of each step that goes on into the next
    weak_force: float = 0.1  # of the level's usual force; weaker ones are not scaled up to a full step
    anchored: bool = False  # smooth only the change since this stage began, and keep earlier detail

    def __call__(self, group: ScanGroup) -> ScanGroup:
        optimizer = functools.partial(
            Diffeomorphic,
            field_spacing_vox=self.field_spacing_vox,
            force_sigma_vox=self.force_sigma_vox,
            field_sigma_vox=self.field_sigma_vox,
            last_step=self.last_step,
            momentum=self.momentum,
            weak_force=self.weak_force,
            anchored=self.anchored,
            # A user's own similarity may have any scale.
            least_force=1e-20 if "own" in self.metrics else None,
        )
        return self.descend(group, optimizer)
