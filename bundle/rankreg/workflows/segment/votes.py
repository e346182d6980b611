"""Atlases that have been registered to the target, and how much of each stays in memory."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import torch

from rankreg.fusion.consensus import refined_together
from rankreg.fusion.opinion import with_opinion
from rankreg.fusion.rules import RULES, Rule, beside_vote
from rankreg.fusion.warped_atlases import Atlas, AtlasReader
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.networks import ResidualNet
from rankreg.preprocessing.scan import Scan
from rankreg.registration.pairwise import Solver
from rankreg.registration.planning.constants import PRESETS
from rankreg.registration.planning.rules import Rules
from rankreg.registration.solution import Solution
from rankreg.registration.stages.preparation import BiasCorrection
from rankreg.registration.stages.residual import Description, classes_of, described
from rankreg.workflows.inputs import notes_on
from rankreg.workflows.segment.atlases import AtlasSource


@dataclasses.dataclass(frozen=True, eq=False)
class Vote:
    """An atlas, and its registration to the target."""

    source: AtlasSource
    fit: float  # the local correlation after registration
    notes: list[str]
    stored: Solution  # its field may have half precision; `solution` is for use
    held: tuple[Scan, LabelMap] | None  # None if they are read again at each use

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def scan(self) -> Scan:
        return self._parts()[0]

    @property
    def solution(self) -> Solution:
        return _with_field_as(self.stored, torch.float32)

    def atlas(self) -> Atlas:
        return Atlas(*self._parts(), self.solution.transform)

    def put_away(self) -> "Vote":
        """With a third of the memory. Half precision rounds a shift of up to 32 voxels by under a hundredth of one."""
        return dataclasses.replace(self, stored=_with_field_as(self.stored, torch.float16), held=None)

    def kept(self) -> "Vote":
        """One that no longer needs its files."""
        return dataclasses.replace(self, held=self._parts())

    def _parts(self) -> tuple[Scan, LabelMap]:
        if self.held is not None:
            return self.held
        image, labels = self.source.read()
        return Scan.of([image], device=self.stored.transform.field.device), labels


def register_atlases(target: Scan, sources: Sequence[AtlasSource], solver: Solver) -> list[Vote]:
    """In one batch."""
    read = [source.read() for source in sources]
    scans = [Scan.of([image], device=target.values.device) for image, _ in read]
    votes = []
    for source, (image, labels), scan, solution in zip(sources, read, scans, solver(target, scans), strict=True):
        fit = solution.alignment(target, scan).correlation(solution.same_contrast)
        last_step = dataclasses.replace(solution, earlier=())
        votes.append(Vote(source, fit, notes_on([image], scan), last_step, (scan.without_levels(), labels)))
    return votes


def refined(target: Scan, votes: Sequence[Vote], ids: np.ndarray, alike: bool, preset: str) -> list[AtlasReader]:
    """Refined together, as most of them were registered: with or without their shading, and for that contrast."""
    solutions = [vote.stored for vote in votes]
    noise = float(np.median([each.measurements.noise for each in solutions if each.measurements]))
    levels = Rules(target.grid, target.grid, noise, PRESETS[preset]).towards_consensus(alike)
    shaded = 2 * sum(BiasCorrection() in each.plan.stages for each in solutions if each.plan) > len(solutions)
    seen = [functools.partial(_bias_corrected, vote) if shaded else vote.atlas for vote in votes]
    rule = RULES["local" if alike else "vote"]
    found = refined_together(target.bias_corrected if shaded else target, seen, ids, levels, rule)
    if found is None:
        return [vote.atlas for vote in votes]
    return [functools.partial(_placed_by, vote, transform) for vote, transform in zip(votes, found, strict=True)]


def rule_for(name: str, target: Scan, votes: Sequence[Vote], alike: bool, solver: Solver) -> Rule:
    """The learned rule hears a network too, if that learnt from labels and suits the scans."""
    if not alike and name in ("learned", "local"):
        return beside_vote(RULES[name])
    was_used = any(vote.stored.plan and vote.stored.plan.holds(Description) for vote in votes)
    if name != "learned" or not (was_used and solver.labelled):
        return RULES[name]
    assert isinstance(solver.network, ResidualNet)
    return with_opinion(RULES[name], classes_of(described(target, solver.network)))


def _bias_corrected(vote: Vote) -> Atlas:
    atlas = vote.atlas()
    return atlas._replace(scan=atlas.scan.bias_corrected)


def _placed_by(vote: Vote, transform: Transform) -> Atlas:
    return vote.atlas()._replace(transform=transform)


def _with_field_as(solution: Solution, dtype: torch.dtype) -> Solution:
    transform = dataclasses.replace(solution.transform, field=solution.transform.field.to(dtype))
    return dataclasses.replace(solution, transform=transform)
