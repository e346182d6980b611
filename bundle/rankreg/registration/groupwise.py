"""Registration of a group to its own mean, in time and memory that grow linearly with the group."""

import dataclasses
import zlib
from collections.abc import Sequence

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
from rankreg.registration.planning.rules import Rules, refinement
from rankreg.registration.planning.verdict import Verdict
from rankreg.registration.solution import Solution
from rankreg.registration.solver import Descent
from rankreg.registration.stages.network import Network
from rankreg.registration.stages.residual import Description
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.template import Centring, Template, mean_matrix, mean_scan
from rankreg.registration.stages.unfolding import Unfolding

_THUMBNAIL = 12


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
    same_subject = solver.choices.same_subject
    detailed = False
    if solver.kind == "deformable" and not isinstance(solver.network, RegistrationNet):
        same_subject, detailed = _what_they_need(reference, scans[ranked[0]], solver)
    if same_subject and isinstance(solver.network, ResidualNet) and not solver.network.record.smooth_pairs:
        solver, notes = solver.without_network(), [suitability.ONE_PATIENT]
    starts, measured = [], []
    for scan in scans:
        planner = solver.planner(reference, scan)
        starts.append((planner.linear("rigid") if same_subject else planner.first_level()).group.transform)
        measured.append(dataclasses.replace(planner.measured, same_subject=bool(same_subject)))
    unlike = tuple(n for n, each in enumerate(measured) if not each.same_contrast and scans[n] is not reference)

    grid, transforms = _common_space(scans, reference, starts, solver.kind)
    group = ScanGroup(Scan(reference.values, grid.reoriented(), grid), tuple(scans), tuple(transforms), solver.network)
    noise = float(np.median([scan.noise for scan in scans]))
    rules = Rules(group.fixed.grid, group.fixed.grid, noise, planner.rules.preset, detailed)
    done = Pipeline(group).then(_rounds(rules, solver, bool(same_subject), unlike))

    solutions = []
    for n, found in enumerate(done.group.transforms):
        plan = Plan(solver.kind, measured[n].same_contrast, done.stages, bool(same_subject))
        earlier = tuple(level[n] for level in done.history[:-1])
        solutions.append(Solution(found, plan, measured[n], earlier, tuple(notes)))
    alike = [n for n in range(len(scans)) if n not in unlike]
    template = mean_scan([scans[n] for n in alike], [solutions[n].transform for n in alike], grid)
    return template, [solutions[place] for place in np.argsort(order)]


def _what_they_need(first: Scan, second: Scan, solver: Solver) -> tuple[bool, bool]:
    """Of the most and the least typical member: whether a smooth field serves them, and whether they share detail."""
    planner = solver.planner(first, second)
    trial = Verdict(planner.trials).simplest()
    # All the members hang on this one pair, so it must be beyond doubt.
    agree_well = trial.agreement.mean > constants.ONE_PATIENT[planner.measured.same_contrast]
    if planner.measured.motion != "free" and (agree_well or solver.choices.same_subject):
        return True, False
    return False, planner.measured.same_contrast and planner.is_detailed(trial)


def _rounds(rules: Rules, solver: Solver, same_subject: bool, unlike: tuple[int, ...]) -> list[Stage]:
    """Each level runs against a fresh mean of the members, and the space is then moved to their middle again."""
    same_contrast = not unlike
    centring = Centring(rigid=solver.kind == "rigid")
    stages: list[Stage] = [centring]
    levels: Sequence[Descent | Matching]
    if isinstance(solver.network, RegistrationNet):
        stages.append(Network(common_space=True))
        levels = refinement(rules.free(same_contrast), solver.labelled) if solver.refine else []
    elif solver.choices.transform != "deformable":
        levels = rules.linear(solver.choices.transform, same_contrast)
    elif same_subject:
        levels = rules.smooth(same_contrast)
    else:
        levels = rules.group_levels(same_contrast)
    for level in levels:
        stages += [Template(level.spacing_mm, unlike), level, centring]
    if isinstance(solver.network, ResidualNet):
        stages += [
            Description(common_space=True),
            *solver.corrections(rules.fixed, rules.moving, same_contrast, rules.detailed),
            centring,
        ]
    return [*stages, Unfolding()]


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
