"""What is measured about a pair. Plans follow from this record and the two grids, and from nothing else."""

import dataclasses
import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.transform import Transform, as_batch
from rankreg.ops.blocks import match_blocks
from rankreg.ops.constants import per_axis
from rankreg.ops.sampling import sample
from rankreg.preprocessing.bias_field import above_noise, bias_between
from rankreg.registration.alignment import AlignmentScorer
from rankreg.registration.differences import counted, differences
from rankreg.registration.group import ScanGroup
from rankreg.registration.planning import constants

Motion = Literal["rigid", "smooth", "free"]
_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class Measurements:
    """None is what this run had no need to measure."""

    noise: float  # over the intensity range
    same_contrast: bool = False
    same_subject: bool | None = None
    motion: Motion | None = None  # the simplest that explains the pair
    detailed: bool = False  # fine detail corresponds between two people
    blank: tuple[str, ...] = ()  # the scans whose blank parts hide tissue
    missing_tissue: bool = False  # something was left out of a free deformation, as one scan lacks it
    focal_change: bool = False  # a smooth field was freed where a structure had grown or shrunk
    strong_warp: bool = False  # one patient's scans differ as much as two people's, but smoothly
    agreement: dict[str, float] = dataclasses.field(default_factory=dict)  # after each trial
    polarity: float | None = None
    nonlinearity: float | None = None  # after a free trial that allowed for two contrasts
    strain: float | None = None  # of the free trial
    free_lead: float | None = None  # of the free trial over the smooth one
    unmatched: float | None = None  # after the rigid trial, or the smooth one if that was asked too
    deformation_mm: float | None = None  # left after the linear stages

    def as_dict(self) -> dict[str, Any]:
        """For result.json, in the words of the options that override them."""
        words = {True: "same", False: "different", None: None}
        measured = dataclasses.asdict(self)
        findings = {"subjects": words[measured.pop("same_subject")], "contrast": words[measured.pop("same_contrast")]}
        return findings | {"measurements": measured}


class Agreement:
    """The correlation r of each small block inside the body, under a pair's transform."""

    def __init__(self, pair: ScanGroup, spacing_mm: float) -> None:
        fixed, moving = (scan.reduced(spacing_mm) for scan in (pair.fixed, pair.moving))
        warped = pair.transform.resample(moving.equalised.values[:, :1], moving.grid, fixed.grid)
        warped[:, 1:] *= fixed.foreground
        if moving.weight is not None:
            warped[:, 1:] *= pair.transform.resample(moving.weight, moving.grid, fixed.grid)[:, :1]
        side = constants.BLOCK_SIDE_VOX
        blocks = match_blocks(fixed.equalised.values[:, :1], warped, side, constants.BLOCK_FLOOR)
        self.correlation, count = blocks.correlation.flatten().cpu(), blocks.voxels.flatten().cpu()
        self.mean = float((count * self.correlation.square()).sum() / (count.sum() + _TINY))  # of r²
        # The body's outline runs the same way in every contrast, and says nothing about what lies within.
        self.interior = count > constants.INTERIOR_SHARE * count.max()

    @property
    def within(self) -> float:
        """As `mean`, away from the body's outline."""
        return float(self.correlation[self.interior].square().mean())

    @property
    def polarity(self) -> float:
        """+1 if every edge runs the same way in both scans, and −1 if every one is reversed."""
        return _balance(self.correlation[self.interior])

    def lead_over(self, other: "Agreement") -> float:
        """+1 if this is the better one in every block where the two differ much, and −1 if the other is."""
        return _balance(self._gains_over(other))

    def mended_share(self, other: "Agreement") -> float:
        """The share of blocks that match far better here than in the other, less the share that match far worse."""
        gains = self._gains_over(other)
        return float((gains.sign() * (gains.abs() > constants.FAR_BETTER)).sum()) / max(len(gains), 1)

    def _gains_over(self, other: "Agreement") -> Tensor:
        return (self.correlation.square() - other.correlation.square())[self.interior & other.interior]


def _balance(values: Tensor) -> float:
    """Cubes let the clear cases speak, and not the many that chance decides."""
    cubes = values**3
    return float(cubes.sum() / (cubes.abs().sum() + _TINY))


def deformation_mm(pair: ScanGroup, spacing_mm: float) -> float:
    """The length of the displacement that nineteen in twenty points of the body stay within."""
    transform, body = pair.transform, pair.fixed.reduced(spacing_mm)
    nodes = transform.field_grid
    lengths = (transform.field * per_axis(nodes.spacing_mm, transform.field)).norm(dim=1, keepdim=True)
    inside = sample(body.foreground, None, as_batch(body.grid.inverse @ nodes.affine, lengths), nodes.shape) > 0.5
    return float(torch.quantile(lengths[inside], 0.95)) if inside.any() else 0.0


def unmatched_share(pair: ScanGroup, spacing_mm: float) -> float:
    """The share of the body in structures that both scans have, and that are still plainly out of place."""
    share = _moved_share(pair, spacing_mm)
    if share and bias(pair, 2 * spacing_mm) > constants.SHADED:  # another curve of brightness looks like bias, too
        evened = pair.with_scans(pair.fixed.bias_corrected, pair.moving.bias_corrected)
        return min(share, _moved_share(evened, spacing_mm))
    return share


def _moved_share(pair: ScanGroup, spacing_mm: float) -> float:
    fixed, moving = pair.fixed.at(spacing_mm), pair.moving.at(spacing_mm)
    moved = differences(fixed, moving, pair.transform, constants.PLAIN_DIFFERENCE).moved
    return int(np.count_nonzero(moved)) / (float(fixed.foreground.sum()) + _TINY)


def information(pair: ScanGroup, spacing_mm: float) -> float:
    """Mutual information, which sees whole tissues where correlation sees edges."""
    return AlignmentScorer(pair.fixed, pair.moving, spacing_mm, equalised=True).information(pair.transform)


def strain(transform: Transform) -> float:
    """The root mean square of a field's stretch along the axes, about its mean."""
    spanning = np.flatnonzero(transform.field_grid.spans).tolist()
    return math.sqrt(sum(float(transform.field[0, axis].diff(dim=axis).var()) for axis in spanning))


def bias(pair: ScanGroup, spacing_mm: float) -> float:
    """By what factor the gain between two scans of one contrast varies across them. CT has none."""
    fixed, moving = pair.fixed, pair.moving
    if fixed.zero is None or moving.zero is None:
        return 1
    near, far = fixed.at(spacing_mm), moving.at(spacing_mm)
    warped, inside = pair.transform.resample(far.values[:, :1], far.grid, near.grid).split(1, 1)
    inside = inside * counted(near, far, pair.transform, near.grid)
    first = above_noise(near.values[:, :1] - fixed.zero, fixed.noise)
    second = above_noise(warped - moving.zero, moving.noise)
    return bias_between(first * inside, second * inside)


def hidden_tissue(pair: ScanGroup, spacing_mm: float) -> tuple[float, float]:
    """For the fixed scan and then the moving one: the share of the other's body that lies where it is left out."""
    fixed, moving = (scan.reduced(spacing_mm) for scan in (pair.fixed, pair.moving))
    transform = pair.transform
    fixed_counts, moving_counts = (
        torch.ones_like(s.foreground) if s.weight is None else s.weight for s in (fixed, moving)
    )
    parts = transform.resample(torch.cat([moving.foreground, moving_counts], 1), moving.grid, fixed.grid)
    moving_body, moving_counts, overlap = parts.split(1, 1)
    bodies_and_counts = (moving_body * overlap, fixed_counts), (fixed.foreground * overlap, moving_counts)
    first, second = (float((body * (1 - counts)).sum() / (body.sum() + _TINY)) for body, counts in bodies_and_counts)
    return first, second
