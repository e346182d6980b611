"""Registration of a group to its own mean, in time and memory that grow linearly with the group."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.networks import RegistrationNet, ResidualNet
from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan
from rankreg.registration import suitability
from rankreg.registration.group import ScanGroup
from rankreg.registration.matching import Matching
from rankreg.registration.pairwise import Solver
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.plan import Plan
from rankreg.registration.planning import constants
from rankreg.registration.planning.measurements import Motion
from rankreg.registration.planning.rules import Rules, refinement
from rankreg.registration.planning.verdict import Verdict
from rankreg.registration.solution import Solution
from rankreg.registration.solver import Descent
from rankreg.registration.stages.network import Network
from rankreg.registration.stages.residual import Description
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.template import ByContrast, Centring, Template, mean_matrix, mean_scan
from rankreg.registration.stages.unfolding import Unfolding

_THUMBNAIL = 12
_MOST_ASKED = 2  # members, to find what the group needs


class _Needs(NamedTuple):
    motion: Motion
    detailed: bool = False


def solve_group(members: Sequence[Scan], solver: Solver) -> tuple[Scan, list[Solution]]:
    """The template, and the map from it to each member.

    The most typical member only finds the starts. The template's space is then moved to the mean of all members, and
    again after every round. Members are taken in an order of their own content, so the given order changes nothing.
    """
    notes: Sequence[str] = ()
    if solver.network is not None:
        objection = suitability.objection(solver.network, members, solver.refine)
        notes = [objection] if objection else suitability.cautions(solver.network)
        solver = solver.without_network() if objection else solver
    order = sorted(range(len(members)), key=lambda index: _fingerprint(members[index]))
    scans = [members[index] for index in order]
    ranked = by_typicality(scans)
    reference = scans[ranked[-1]]
    needs = _Needs("smooth" if solver.choices.same_subject else "free")
    if solver.kind == "deformable" and not isinstance(solver.network, RegistrationNet):
        needs = _what_they_need(reference, [scans[n] for n in ranked[:-1]], solver)
    same_subject = needs.motion != "free"
    if same_subject and isinstance(solver.network, ResidualNet) and not solver.network.record.smooth_pairs:
        solver, notes = solver.without_network(), [suitability.ONE_PATIENT]
    starts, measured = [], []
    for scan in scans:
        planner = solver.planner(reference, scan)
        starts.append((planner.linear("rigid") if same_subject else planner.first_level()).group.transform)
        measured.append(dataclasses.replace(planner.measured, same_subject=same_subject))
    unlike = tuple(n for n, each in enumerate(measured) if not each.same_contrast and scans[n] is not reference)

    grid, transforms = _common_space(scans, reference, starts, "rigid" if needs.motion == "rigid" else solver.kind)
    noise = float(np.median([scan.noise for scan in scans]))
    rules = Rules(grid.reoriented(), grid.reoriented(), noise, planner.rules.preset, needs.detailed)
    if any(each.blank for each in measured):  # some members are stripped, and others are not
        scans, rules = [scan.without_blank() for scan in scans], dataclasses.replace(rules, close_start=True)
    group = ScanGroup(Scan(reference.values, grid.reoriented(), grid), tuple(scans), tuple(transforms), solver.network)
    done = Pipeline(group).then(_rounds(rules, solver, needs.motion, unlike))

    solutions = []
    for n, found in enumerate(done.group.transforms):
        stages = tuple(stage.of_member(n) if isinstance(stage, ByContrast) else stage for stage in done.stages)
        plan = Plan(solver.kind, measured[n].same_contrast, stages, same_subject)
        earlier = tuple(level[n] for level in done.history[:-1])
        solutions.append(Solution(found, plan, measured[n], earlier, tuple(notes)))
    alike = done.group.without(unlike)
    return mean_scan(alike.members, alike.transforms, grid), [solutions[place] for place in np.argsort(order)]


def _what_they_need(typical: Scan, others: Sequence[Scan], solver: Solver) -> _Needs:
    """From the least typical member. All hang on it, so if it is in doubt the next must bear it out."""
    motions: list[Motion] = []
    for other in others[:_MOST_ASKED]:
        planner = solver.planner(typical, other)
        trial = Verdict(planner.trials).simplest()
        measured = planner.measured
        if measured.motion == "free":
            return _Needs("free", planner.is_detailed(trial))
        # Between contrasts, a slight deformation is only the two placing one edge differently.
        motions.append("rigid" if measured.motion == "rigid" and not measured.same_contrast else "smooth")
        if trial.agreement.mean > constants.ONE_PATIENT[measured.same_contrast] or solver.choices.same_subject:
            break
    return _Needs("smooth" if "smooth" in motions else "rigid")


def _rounds(rules: Rules, solver: Solver, motion: Motion, unlike: tuple[int, ...]) -> list[Stage]:
    """Each level runs against a fresh mean of the members, and the space is then moved to their middle again."""
    centring = Centring(rigid=solver.kind == "rigid" or motion == "rigid")
    stages: list[Stage] = [centring]
    if isinstance(solver.network, RegistrationNet):
        stages.append(Network(common_space=True))
    forms = (_levels(rules, solver, motion, same_contrast) for same_contrast in (True, False))
    for same, different in zip(*forms, strict=True):
        stages += [Template(same.spacing_mm, unlike), ByContrast(same, different, unlike), centring]
    if isinstance(solver.network, ResidualNet):
        corrections = solver.corrections(rules.fixed, rules.moving, not unlike, rules.detailed)
        stages += [Description(common_space=True), *corrections, centring]
    return [*stages, Unfolding()]


def _levels(rules: Rules, solver: Solver, motion: Motion, same_contrast: bool) -> Sequence[Descent | Matching]:
    if isinstance(solver.network, RegistrationNet):
        return refinement(rules.free(same_contrast), solver.labelled) if solver.refine else []
    if solver.choices.transform != "deformable":
        return rules.linear(solver.choices.transform, same_contrast)
    if motion == "rigid":
        return rules.linear("rigid", same_contrast)
    return rules.smooth(same_contrast) if motion == "smooth" else rules.group_levels(same_contrast)


def _fingerprint(scan: Scan) -> tuple[int, bytes]:
    return zlib.crc32(scan.values.cpu().numpy().data), scan.grid.affine.tobytes()


def by_typicality(scans: Sequence[Scan]) -> list[int]:
    """The least typical first."""
    shape = tuple(_THUMBNAIL if spans else 1 for spans in scans[0].grid.spans)
    small = torch.cat([filters.resize(scan.grid.shape, shape)(scan.values) for scan in scans]).flatten(1)
    small = torch.nn.functional.normalize(small - small.mean(1, keepdim=True))
    return (small @ small.mean(0)).argsort(stable=True).tolist()


def _common_space(
    scans: Sequence[Scan], reference: Scan, starts: Sequence[Transform], kind: str
) -> tuple[Grid, list[Transform]]:
    """The template's grid, and the starts as maps from it, with no mean turn, stretch or shift."""
    matrices = np.stack([start.matrix for start in starts])
    mean = mean_matrix(matrices, reference.grid.centre_mm, rigid=kind == "rigid")
    grid = reference.source
    if not all(scan.source.matches(grid) for scan in scans):
        spacing = np.median([scan.grid.spacing_mm for scan in scans], 0)
        sides = np.round(np.median([scan.grid.extent_mm for scan in scans], 0) / spacing)
        turn = mean_matrix(matrices, reference.grid.centre_mm, rigid=True)
        axes, centre_mm = turn[:3, :3] @ reference.grid.direction * spacing, turn[:3] @ [*reference.grid.centre_mm, 1]
        grid = Grid.centred(np.where(reference.grid.spans, sides, 1).astype(int), axes, centre_mm).like(grid)
    nodes = starts[scans.index(reference)].field_grid
    moved_nodes = Grid(nodes.shape, mean @ nodes.affine)
    return grid, [
        Transform(grid, scan.source, matrix, start.field_on(nodes), moved_nodes)
        for scan, start, matrix in zip(scans, starts, matrices @ np.linalg.inv(mean), strict=True)
    ]
