"""Stages on their own: in batches, on another device, and when they stop."""

import functools

import numpy as np
import pytest
import torch
from rankreg import Image, Transform
from rankreg.geometry.grid import Grid
from rankreg.preprocessing.scan import Scan
from rankreg.registration import solver
from rankreg.registration.group import ScanGroup
from rankreg.registration.optimizers import Affine, Diffeomorphic, Rigid, Schedule
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.linear import Linear, LinearDescent, RigidPart
from rankreg.training.phantoms import phantom
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support import grid_like, with_values

IMAGES = [phantom(seed, shape)[0] for seed, shape in enumerate([(14, 20, 20), (16, 22, 21), (15, 21, 24)])]
BLEND = {"correlation": 1, "mind": 1}
FREE = functools.partial(
    Diffeomorphic,
    field_spacing_vox=2,
    force_sigma_vox=2,
    field_sigma_vox=1,
    last_step=0.8,
    momentum=0.5,
    weak_force=0.1,
    least_force=None,
)


def group_of(images, device="cpu"):
    fixed, *members = (Scan.of([image], device=device) for image in images)
    starts = [Transform.linear(fixed.source, member.source).to(device) for member in members]
    return ScanGroup(fixed, tuple(members), tuple(starts))


@pytest.mark.parametrize("stage", [LinearDescent(4, 6, 0.4, BLEND, transform="affine"), Deformable(4, 6, 0.4, BLEND)])
def test_a_batch_of_unequal_scans_gives_each_its_own_result(stage):
    for image, found in zip(IMAGES[1:], stage(group_of(IMAGES)).transforms, strict=True):
        alone = stage(group_of([IMAGES[0], image])).transform.displacement_mm()
        assert (found.displacement_mm() - alone).abs().mean() < 0.1 * alone.abs().mean()


@pytest.mark.parametrize(
    "rule", [Rigid, Affine, functools.partial(FREE, anchored=False), functools.partial(FREE, anchored=True)]
)
def test_no_step_of_descent_leaves_its_device(rule):
    """Tensors on the meta device hold no values, so a copy to the host or a stray CPU tensor would raise."""
    group = group_of(IMAGES, "meta")
    objective = solver.Objective(group, Deformable(5, 2, 0.4, {name: 1 for name in solver.METRICS if name != "own"}))
    optimizer = rule(group.transforms, objective.grid, Schedule(5, 2, 0.4))
    for iteration in range(2):
        optimizer.step(force := objective.force(optimizer), iteration)
    assert force.is_meta
    assert optimizer.matrices.is_meta
    assert force.shape[:2] == torch.Size([2, 3])


def test_a_level_stops_when_it_has_converged(monkeypatch):
    steps, step = [], Diffeomorphic.step
    monkeypatch.setattr(Diffeomorphic, "step", lambda self, *given: steps.append(step(self, *given)))
    settings = {"spacing_mm": 4, "iterations": 400, "step_vox": 0.3, "metrics": BLEND, "field_sigma_vox": 1.5}
    stopped = Deformable(**settings, tolerance_vox=0.01)(group_of(IMAGES[:2])).transform.displacement_mm()
    assert len(steps) < 100
    finished = Deformable(**settings)(group_of(IMAGES[:2])).transform.displacement_mm()
    assert (stopped - finished).abs().mean() < 0.2 * finished.abs().mean()


def test_edges_that_one_scan_draws_further_out_are_not_taken_for_a_shift():
    """As in a PET of part of a limb: most of the skin faces one way, and none has moved."""
    z, y, x = np.indices((32, 40, 40))
    distance = np.sqrt((z - 16) ** 2 + (y - 2) ** 2 + (x - 20) ** 2)
    depth = np.minimum(25 - distance, np.sqrt((z - 14) ** 2 + (y - 10) ** 2 + (x - 24) ** 2) - 6)  # it has a cold spot
    limbs = (ndimage.gaussian_filter(np.clip(depth + spread, 0, 1), 1.2) for spread in (0, 0.7))
    pair = group_of([Image.read(with_values(grid_like((40, 40, 32), (1, 1, 1)), limb)) for limb in limbs])
    misled, found = (
        Linear(1, iterations=25, tolerance_vox=0.005, equalised=False, edge_offset=allowed)(pair).transform
        for allowed in (False, True)
    )
    assert misled.displacement_mm().norm(dim=0).mean() > 0.3
    assert found.displacement_mm().norm(dim=0).mean() < 0.15


@pytest.mark.parametrize(("symmetric", "share"), [((), 0), (("mse",), 0.5)])
def test_a_symmetric_force_follows_the_mean_of_both_gradients(symmetric, share):
    pair = group_of([phantom(seed, (14, 20, 20), 4.0)[0] for seed in (0, 1)])
    objective = solver.Objective(pair, Deformable(4, 1, 0.4, {"mse": 1}, symmetric=symmetric))
    force = objective.force(Rigid(pair.transforms, objective.grid, Schedule(4, 1, 0.4)))[0].numpy()
    fixed, moving = (scan.values[0, 0].numpy() for scan in (pair.fixed, pair.moving))
    expected = (fixed - moving) * np.gradient(share * fixed + (1 - share) * moving)
    inner = np.s_[:, 1:-1, 1:-1, 1:-1]
    assert np.corrcoef(force[inner].ravel(), expected[inner].ravel())[0, 1] > 0.9999


@pytest.mark.parametrize(
    ("slices", "expected"),
    [("whole", [0, 1, 0.5]), ("repeated", [0, 0, 1, 1, 0.5, 0.5]), ("blended", [0, 0.25, 0.75, 0.875, 0.625, 0.375])],
)
def test_thick_slices_on_a_finer_level(slices, expected):
    grid = Grid((9, 16, 16), np.diag([10.0, 1, 1, 1]))
    scan = Scan(torch.tensor([0, 1, 0.5]).view(1, 1, 3, 1, 1).repeat(1, 1, 3, 16, 16), grid, grid)
    assert scan.at(2, slices=slices).values[0, 0, : len(expected), 4, 4].tolist() == pytest.approx(expected)


def test_a_turn_that_a_field_holds_goes_into_the_matrix():
    group = group_of(IMAGES[:2])
    grid, turn = group.fixed.grid, np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec([0.1, -0.05, 0.15]).as_matrix()
    indices = np.indices(grid.shape).reshape(3, -1)
    in_voxels = (grid.inverse @ turn @ grid.affine - np.eye(4))[:3]
    field = torch.from_numpy(in_voxels[:, :3] @ indices + in_voxels[:, 3:]).float().view(1, 3, *grid.shape)
    start = Transform(group.fixed.source, group.moving.source, np.eye(4), field, grid)
    found = RigidPart()(group.with_transforms([start])).transform
    assert found.matrix == pytest.approx(turn, abs=1e-3)
    assert found.field.abs().max() < 0.01
