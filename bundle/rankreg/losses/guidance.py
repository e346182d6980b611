"""What a user may add to the solver's objective: landmarks, and torch functions of their own."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.losses.similarity import Similarity
from rankreg.ops import filters
from rankreg.ops.constants import per_axis, voxel_indices
from rankreg.ops.sampling import sample, scatter

_LANDMARK_SIGMA_VOX = 1.5  # a landmark pulls on its surroundings, or it would only draw out a spike
_LANDMARK_FORCE = 1000.0  # at a miss of one voxel or more; it outweighs the images within a few voxels


@dataclasses.dataclass(frozen=True, eq=False)
class Landmarks:
    """Matching points (n, 3) of the fixed and the moving scan, in RAS millimetres."""

    fixed_mm: np.ndarray
    moving_mm: np.ndarray

    def force(self, grid: Grid, matrices: Tensor, field: Tensor | None) -> Tensor:
        """Draws each fixed landmark towards its match, as (batch, 3, z, y, x) on `grid`."""
        sources = _homogeneous(self.fixed_mm, matrices)
        targets = torch.linalg.solve_ex(matrices, _homogeneous(self.moving_mm, matrices).expand(len(matrices), 4, -1))
        to_voxels = matrices.new_tensor(grid.inverse[:3])
        places = (to_voxels @ sources).float().view(1, 3, -1, 1, 1)
        misses = (to_voxels @ (targets.result - sources)).float()[..., None, None]
        reach = (places - voxel_indices(places.shape[2:], places)).expand_as(misses)
        if field is not None:
            misses = misses - sample(field, reach)
        pulls = _LANDMARK_FORCE * misses / misses.norm(dim=1, keepdim=True).clamp_min(1)
        spread = filters.gaussian(grid.shape, (_LANDMARK_SIGMA_VOX,) * 3)
        return spread(scatter(pulls, reach, grid.shape))


def _homogeneous(points_mm: np.ndarray, like: Tensor) -> Tensor:
    return like.new_tensor(np.vstack([points_mm.T, np.ones(len(points_mm))]))


class OwnSimilarity(Similarity):
    """A user's `loss(warped, fixed)`: a torch function of two (1, channel, z, y, x) volumes, lower where they agree."""

    def __init__(self, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.loss = loss

    def against(self, fixed: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda warped: torch.stack([_scalar(self.loss(one, fixed), "metric") for one in warped.split(1)]).mean()


@dataclasses.dataclass(frozen=True, eq=False)
class Guidance:
    similarity: Similarity | None = None  # what a plan calls "own"
    regulariser: Callable[[Tensor], Tensor] | None = None  # of a displacement (1, 3, z, y, x), in mm along z, y and x
    landmarks: Landmarks | None = None

    def __bool__(self) -> bool:
        return any(term is not None for term in (self.similarity, self.regulariser, self.landmarks))

    def add_forces(self, force: Tensor, grid: Grid, matrices: Tensor, field: Tensor | None) -> Tensor:
        """The images' force on each voxel of `grid`, with those of the landmarks and the regulariser."""
        if self.landmarks is not None:
            force = force + self.landmarks.force(grid, matrices, field)
        if self.regulariser is not None and field is not None:
            with torch.enable_grad():
                field = field.detach().requires_grad_()
                in_mm = field * per_axis(grid.spacing_mm, field)
                penalty = torch.stack([_scalar(self.regulariser(one), "regulariser") for one in in_mm.split(1)]).sum()
                force = force - grid.voxels * torch.autograd.grad(penalty, field)[0].nan_to_num()
        return force


def _scalar(value: Tensor, name: str) -> Tensor:
    if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad):
        raise InputError(f"your {name} must return one number, as a torch tensor that is differentiable in its input")
    return value.reshape(())
