"""Update rules: how the force on each voxel changes a batch of transforms, and how far they have come."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.ops.constants import voxel_indices
from rankreg.ops.descent import adam_step
from rankreg.ops.sampling import compose

_LINEAR_RATES = 0.4, 0.2  # at which the velocity and its energy follow the force
_STRAIN_RATE = 0.6
_ENERGY_DECAY = 0.98  # Adam's
_NO_FORCE = 0.05  # on the scale of correlation; without it, steps would rattle about an exact match


class Schedule(NamedTuple):
    spacing_mm: float
    iterations: int
    step_vox: float


class Optimizer(Protocol):
    matrices: Tensor  # (batch, 4, 4), in millimetres and float64

    def field(self) -> Tensor | None:
        """The deformation on the level's grid."""

    def step(self, force: Tensor, iteration: int) -> None: ...

    def travelled_vox(self) -> float:
        """How far the transform that moved most has come since this was last asked, as a root mean square."""

    def transforms(self) -> list[Transform]: ...


def _matrices_of(transforms: Sequence[Transform]) -> Tensor:
    return torch.from_numpy(np.stack([transform.matrix for transform in transforms])).to(transforms[0].field.device)


class Rigid:
    """Follows the rigid motion that best fits the force, with momentum and a shrinking step."""

    def __init__(self, transforms: Sequence[Transform], grid: Grid, level: Schedule) -> None:
        self.start, self.level, self.matrices = transforms, level, _matrices_of(transforms)
        self.last_seen = self.matrices
        # Everything below is in millimetres along the grid's axes, from its centre.
        frame, place = Grid.centred((1, 1, 1), grid.direction, grid.centre_mm), self.matrices.new_tensor
        self.from_frame, self.to_frame, self.eye = place(frame.affine), place(frame.inverse), place(np.eye(4))
        self.spacing = place(grid.spacing_mm)[:, None]
        points = (
            voxel_indices(grid.shape, self.eye)[0].flatten(1) - (place(grid.shape)[:, None] - 1) / 2
        ) * self.spacing
        self.points = functional.pad(points, (0, 0, 0, 1), value=1).float().T  # by columns, products are 3× as fast
        self.spread = place(np.append(grid.extent_mm**2 / 12, 1))  # the mean square of each column of `points`
        self.inertia = self.spread[:3] + self.spread[:3, None]
        self.velocity, self.energy = torch.zeros_like(self.matrices[:, :3]), torch.zeros_like(self.matrices[:, :1, :1])

    def field(self) -> None:
        return None

    def linear_part(self, moments: Tensor) -> Tensor:
        """Of the least-squares motion, from the force's moments (batch, 3, 3) about the centre."""
        return (moments - moments.mT) / self.inertia

    def step(self, force: Tensor, iteration: int) -> None:
        motion = (force.flatten(2) @ self.points) / self.spacing
        motion[:, :, :3] = self.linear_part(motion[:, :, :3])
        self.velocity.lerp_(motion, _LINEAR_RATES[0])
        self.energy.lerp_((motion.square() * self.spread).sum((1, 2), keepdim=True), _LINEAR_RATES[1])
        length = self.level.step_vox * self.level.spacing_mm * (1 - iteration / self.level.iterations)
        half = functional.pad(self.velocity * (length / 2) / (self.energy.sqrt() + 1e-20), (0, 0, 0, 1))
        # The Cayley form of the step is an exact rotation when the motion is rigid. Plain `solve` would wait for a GPU.
        change = torch.linalg.solve_ex(self.eye - half, self.eye + half).result
        self.matrices = self.matrices @ (self.from_frame @ change @ self.to_frame)

    def travelled_vox(self) -> float:
        change, self.last_seen = (self.matrices - self.last_seen) @ self.from_frame, self.matrices
        return float((change.square() * self.spread).sum((1, 2)).max().sqrt()) / self.level.spacing_mm

    def transforms(self) -> list[Transform]:
        matrices = self.matrices.cpu().numpy()
        return [dataclasses.replace(old, matrix=new) for old, new in zip(self.start, matrices, strict=True)]


class Affine(Rigid):
    """Adds stretch and shear, which move more slowly than the rigid part: they are what diverges on crops."""

    def linear_part(self, moments: Tensor) -> Tensor:
        return super().linear_part(moments) + _STRAIN_RATE * (moments + moments.mT) / self.inertia


class Diffeomorphic:
    """Smooths the force, scales it as Adam does, composes the field with it, and smooths the field.

    The field is smooth, so it can live on a coarser grid than the images, at an eighth of the cost.
    """

    def __init__(
        self,
        transforms: Sequence[Transform],
        grid: Grid,
        level: Schedule,
        *,
        field_spacing_vox: float,
        force_sigma_vox: float,
        field_sigma_vox: float,
        last_step: float,
        momentum: float,
        weak_force: float,
        anchored: bool,
        least_force: float | None,
    ) -> None:
        self.start, self.level, self.last_step = transforms, level, last_step
        self.least_force = least_force or _NO_FORCE
        self.matrices, self.decays, self.weak_force = _matrices_of(transforms), (momentum, _ENERGY_DECAY), weak_force
        self.nodes = grid.resized(np.minimum(grid.shape, grid.shape_at(field_spacing_vox * level.spacing_mm)))
        self.displacement = torch.cat([transform.field_on(self.nodes) for transform in transforms])
        self.anchor, self.last_seen = self.displacement if anchored else None, self.displacement
        self.moments = self.displacement.new_zeros(len(transforms), 4, *self.nodes.shape)
        in_nodes = level.spacing_mm / self.nodes.spacing_mm  # one voxel of the level, along each axis
        self.gather = filters.resize(grid.shape, self.nodes.shape, filters.rounded(force_sigma_vox * in_nodes))
        self.smooth = filters.gaussian(self.nodes.shape, filters.rounded(field_sigma_vox * in_nodes))
        self.spread = None if self.nodes.shape == grid.shape else filters.resize(self.nodes.shape, grid.shape)
        self.to_voxels = self.moments.new_tensor(self.nodes.spacing_mm / grid.spacing_mm).view(3, 1, 1, 1)
        self.gains = (level.spacing_mm / grid.spacing_mm).astype(np.float32)
        self.steps = (level.step_vox * in_nodes).astype(np.float32)

    def field(self) -> Tensor:
        return self.displacement if self.spread is None else self.spread(self.displacement * self.to_voxels)

    def step(self, force: Tensor, iteration: int) -> None:
        force = self.gather(force)
        if iteration == 0:
            self.floor = self.weak_force * force.square().mean((1, 2, 3, 4)).sqrt() + self.least_force
        first, second = 1 - self.decays[0] ** (iteration + 1), (1 - self.decays[1] ** (iteration + 1)) ** 0.5
        steps = self.steps * np.float32(second / first * self.last_step ** (iteration / self.level.iterations))
        update = adam_step(force, self.moments, self.gains, steps, self.decays, self.floor, second)
        self.displacement = self.regularised(compose(self.displacement, update))

    def regularised(self, displacement: Tensor) -> Tensor:
        if self.anchor is None:
            return self.smooth(displacement)
        return self.anchor + self.smooth(displacement - self.anchor)

    def travelled_vox(self) -> float:
        change, self.last_seen = self.displacement - self.last_seen, self.displacement
        squares = change.square_().mean((2, 3, 4)).cpu().numpy()
        return float(np.sqrt(squares @ self.nodes.spacing_mm**2).max() / self.level.spacing_mm)

    def transforms(self) -> list[Transform]:
        pairs = zip(self.start, self.displacement, strict=True)
        return [dataclasses.replace(old, field=field[None], field_grid=self.nodes) for old, field in pairs]


class StepGain:
    """Lengthens Gauss-Newton steps that keep falling short, as they do on noisy scans, by the secant rule."""

    def __init__(self, most: float) -> None:
        self.most = most
        self.last: np.ndarray | None = None
        self.gain = np.ones(1)

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        """The factor for each of a batch of steps (batch, n)."""
        if self.last is not None:
            remaining = (steps * self.last).sum(1) / ((self.last**2).sum(1) + 1e-30)
            self.gain = np.clip(self.gain / np.maximum(1 - remaining, 0.5), 1, self.most)
        self.last = steps
        return self.gain


def conjugate_gradients(
    system: Callable[[Tensor], Tensor], target: Tensor, start: Tensor, preconditioner: Tensor, steps: int
) -> Tensor:
    """Approach the x for which `system(x)` is `target`, for a linear, symmetric and positive system."""
    solution, residual = start.clone(), target - system(start)
    direction = preconditioner * residual
    energy = _dot(residual, direction)
    for _ in range(steps):
        response = system(direction)
        length = energy / (_dot(direction, response) + 1e-30)
        solution.addcmul_(direction, length)
        residual.addcmul_(response, length, value=-1)
        eased = preconditioner * residual
        energy, before = _dot(residual, eased), energy
        direction = eased.addcmul_(direction, energy / (before + 1e-30))
    return solution


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return first.flatten() @ second.flatten()
