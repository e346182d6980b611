"""Rigid and affine stages."""

import dataclasses
import functools
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.transform import Transform, translation
from rankreg.preprocessing.scan import Scan
from rankreg.registration.decomposition import with_linear_part
from rankreg.registration.group import ScanGroup
from rankreg.registration.matching import BlockMatcher, Matching, times
from rankreg.registration.optimizers import Affine, Rigid, StepGain
from rankreg.registration.placement import near_headers
from rankreg.registration.planning import constants
from rankreg.registration.solver import Descent
from rankreg.registration.stages.stage import Stage

Kind = Literal["rigid", "affine"]


@dataclasses.dataclass(frozen=True)
class Linear(Matching):
    """The rigid or affine motion that best explains the blocks' shifts."""

    transform: Kind = "rigid"
    restraint: float = 0.0  # holds a start near the headers' in directions that the scans say little about
    symmetric: bool = False  # match the blocks of both scans, so that swapping them gives the inverse
    edge_offset: bool = False  # one scan may draw all its edges further to their dark side, as a blurred PET does

    def __call__(self, group: ScanGroup) -> ScanGroup:
        matrices = np.stack([transform.matrix for transform in group.transforms])
        for member in dict.fromkeys(group.members):
            own = [scan is member for scan in group.members]
            matrices[own] = self._fitted(group.fixed, member, matrices[own])
        return group.with_transforms(map(_with_matrix, group.transforms, matrices))

    def _fitted(self, fixed: Scan, moving: Scan, matrices: np.ndarray) -> np.ndarray:
        if _size(moving) < constants.MUCH_SMALLER * _size(fixed):  # most of the fixed scan's blocks would be idle
            return np.linalg.inv(self._fitted(moving, fixed, np.linalg.inv(matrices)))
        motions, forward = _motions(fixed, self.transform), BlockMatcher(fixed, moving, self)
        backward = BlockMatcher(moving, fixed, self) if self.symmetric else None
        restraints = self.restraint * near_headers(matrices, fixed.grid, moving.grid)[:, None]
        travelled, gain = np.zeros((len(matrices), len(motions))), StepGain(constants.LINEAR_GAIN)
        unsettled = np.arange(len(matrices))
        for _ in range(self.iterations):
            curvature, slope = self._both_ways(forward, backward, matrices[unsettled], motions)
            steps = np.zeros_like(travelled)
            steps[unsettled] = _restrained_steps(curvature, slope, restraints[unsettled], travelled[unsettled])
            steps = steps * gain(steps)[:, None]
            lengths_vox = np.linalg.norm(steps, axis=1) / self.spacing_mm
            steps /= np.maximum(lengths_vox / constants.LONGEST_STEP_VOX, 1)[:, None]
            # The Cayley form of the step is an exact rotation when the motion is rigid.
            half = np.tensordot(steps, motions, 1) / 2
            matrices, travelled = matrices @ np.linalg.solve(np.eye(4) - half, np.eye(4) + half), travelled + steps
            unsettled = np.flatnonzero(lengths_vox > self.tolerance_vox)
            if not len(unsettled):
                break
        return matrices

    def _both_ways(
        self, forward: BlockMatcher, backward: BlockMatcher | None, matrices: np.ndarray, motions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        curvature, slope = _normal_equations(forward, matrices, motions, self.edge_offset)
        if backward is None:
            return curvature, slope
        inverses = np.linalg.inv(matrices)
        seen_from_moving = -matrices[:, None] @ motions @ inverses[:, None]
        more_curvature, more_slope = _normal_equations(backward, inverses, seen_from_moving, self.edge_offset)
        return curvature + more_curvature, slope + more_slope


@dataclasses.dataclass(frozen=True)
class LinearDescent(Descent):
    """Follows the force of any similarity, and of landmarks. `Linear` is more precise, but knows correlation only."""

    transform: Kind = "rigid"

    def __call__(self, group: ScanGroup) -> ScanGroup:
        return self.descend(group, Rigid if self.transform == "rigid" else Affine)


@dataclasses.dataclass(frozen=True)
class RigidPart(Stage):
    """Moves the rigid part of a field into the matrix, where no later penalty acts on it. The map stays as it is."""

    def __call__(self, group: ScanGroup) -> ScanGroup:
        return group.with_transforms(with_linear_part(each, group.fixed, rigid=True) for each in group.transforms)


def _with_matrix(transform: Transform, matrix: np.ndarray) -> Transform:
    return dataclasses.replace(transform, matrix=matrix)


def _size(scan: Scan) -> float:
    return scan.grid.mean_of(scan.grid.extent_mm)


def _restrained_steps(
    curvature: np.ndarray, slope: np.ndarray, restraints: np.ndarray, travelled: np.ndarray
) -> np.ndarray:
    """Damping and restraint are shares of the mean curvature, so they act only where the curvature is far below it."""
    count = slope.shape[1]
    mean = np.trace(curvature, axis1=1, axis2=2)[:, None] / count + 1e-20
    stiffened = curvature + ((constants.DAMPING + restraints) * mean)[:, None] * np.eye(count)
    return np.linalg.solve(stiffened, (slope - restraints * mean * travelled)[..., None])[..., 0]


def _motions(scan: Scan, kind: Kind) -> np.ndarray:
    """Small motions (n, 4, 4) about the scan's centre, each of which moves its voxels by about a millimetre."""
    grid = scan.grid
    frame = np.eye(4)
    frame[:3, :3], frame[:3, 3] = grid.direction, grid.centre_mm
    radius_mm = np.linalg.norm(grid.extent_mm[grid.spans]) / 4
    motions = _unit_motions(tuple(np.flatnonzero(grid.spans).tolist()), kind) * [*[1 / radius_mm] * 3, 1]
    return frame @ motions @ np.linalg.inv(frame)


@functools.cache
def _unit_motions(axes: tuple[int, ...], kind: Kind) -> np.ndarray:
    def entry(row: int, column: int) -> np.ndarray:
        return np.outer(np.eye(4)[row], np.eye(4)[column])

    shifts = [entry(axis, 3) for axis in axes]
    turns = [entry(a, b) - entry(b, a) for a in axes for b in axes if a < b]
    strains = [entry(a, b) + entry(b, a) for a in axes for b in axes if a <= b]
    return np.stack(shifts + turns + (strains if kind == "affine" else []))


def _normal_equations(
    matcher: BlockMatcher, matrices: np.ndarray, motions: np.ndarray, edge_offset: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The curvature (batch, n, n) and slope (batch, n) along `motions`, summed over all blocks."""
    shifts = matcher(matrices)
    powers = _block_powers(tuple(shifts.slope.shape[2:]), shifts.slope.device)
    slope = _along_affine(shifts.slope, powers)
    moments = (shifts.curvature.flatten(3) @ powers).double().cpu().numpy()
    curvature = moments.reshape(-1, 3, 3, 4, 4).transpose(0, 1, 3, 2, 4).reshape(-1, 12, 12)
    if edge_offset:  # a thirteenth unknown, which shifts each block along its normal. It is eliminated at once
        response = times(shifts.curvature, shifts.normal)
        coupling = _along_affine(response, powers)
        own_curvature, own_slope = (_summed(shifts.normal * each) for each in (response, shifts.slope))
        explained = coupling / (own_curvature + 1e-20)
        curvature, slope = curvature - explained[:, :, None] * coupling[:, None], slope - explained * own_slope
    blocks = matcher.block_grid
    from_blocks = blocks.affine @ translation(np.subtract(blocks.shape, 1) / 2)
    in_voxels = (matcher.grid.inverse[:3] @ motions @ from_blocks).reshape(*motions.shape[:-2], 12)
    return in_voxels @ curvature @ in_voxels.swapaxes(-1, -2), (in_voxels @ slope[..., None])[..., 0]


def _along_affine(vectors: Tensor, powers: Tensor) -> np.ndarray:
    """The sum of the blocks' vectors (batch, 3, ...) along each of the twelve entries of an affine motion."""
    return (vectors.flatten(2) @ powers[:, -4:]).flatten(1).double().cpu().numpy()


def _summed(values: Tensor) -> np.ndarray:
    return values.flatten(1).sum(1, keepdim=True).double().cpu().numpy()


@functools.lru_cache(maxsize=32)
def _block_powers(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """For each block, the 16 products of its (z, y, x, 1) from the middle. The last four are that place itself."""
    places = np.indices(shape).reshape(3, -1).T - np.subtract(shape, 1) / 2
    places = np.hstack([places, np.ones((len(places), 1))]).astype(np.float32)
    powers = (places[:, :, None] * places[:, None]).reshape(-1, 16)
    return torch.from_numpy(np.asfortranarray(powers)).to(device)  # by columns, products are several times as fast
