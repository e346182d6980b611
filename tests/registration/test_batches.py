"""Several pairs solved together, and on another device."""

import pytest
import torch
from rankreg import Transform
from rankreg.preprocessing.scan import Scan
from rankreg.registration.optimizers import Affine, Anchored, Diffeomorphic, Rigid
from rankreg.registration.plan import METRICS, Level
from rankreg.registration.solver import Objective, optimise
from rankreg.training.phantoms import phantom

IMAGES = [phantom(seed, shape)[0] for seed, shape in enumerate([(14, 20, 20), (16, 22, 21), (15, 21, 24)])]


@pytest.mark.parametrize("rule", [Affine, Diffeomorphic])
def test_a_batch_of_unequal_scans_gives_each_its_own_result(rule):
    fixed, *members = (Scan.of([image]) for image in IMAGES)
    starts = [Transform.linear(fixed.source, member.source) for member in members]
    levels = [Level(4, 6, 0.4, {"correlation": 1, "mind": 1})]
    for member, start, found in zip(members, starts, optimise(fixed, members, starts, levels, rule), strict=True):
        alone = optimise(fixed, member, [start], levels, rule)[0].displacement_mm()
        assert (found.displacement_mm() - alone).abs().mean() < 0.1 * alone.abs().mean()


@pytest.mark.parametrize("rule", [Rigid, Affine, Diffeomorphic, Anchored])
def test_no_step_of_solving_leaves_its_device(rule):
    """Tensors on the meta device hold no values, so a copy to the host or a stray CPU tensor would raise."""
    fixed, *members = (Scan.of([image], device="meta") for image in IMAGES)
    starts = [Transform.linear(fixed.source, member.source).to("meta") for member in members]
    level = Level(5, 2, 0.4, dict.fromkeys(METRICS, 1))
    objective = Objective(fixed, members, starts, level)
    update = rule(starts, objective.grid, level)
    for iteration in range(2):
        update.step(force := objective.force(update), iteration)
    assert force.is_meta
    assert update.matrices.is_meta
    assert force.shape[:2] == torch.Size([2, 3])
