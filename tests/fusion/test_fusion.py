"""Fusion alone, on atlases whose misregistration is known."""

import numpy as np
import pytest
import torch
from rankreg.fusion.opinion import with_opinion
from rankreg.fusion.posterior import fuse
from rankreg.fusion.rules import RULES
from rankreg.fusion.strays import strays_among
from rankreg.fusion.warped_atlases import Atlas
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform, translation
from rankreg.ops.dispatch import torch_forms
from rankreg.preprocessing.scan import Scan
from scipy import ndimage, spatial
from support import mean_dice

GRID = Grid((24, 28, 28), np.eye(4)[:, [2, 1, 0, 3]])
IDS = np.arange(121)
_RNG = np.random.default_rng(0)
_NEAREST_SEED = spatial.KDTree(_RNG.uniform(0, GRID.shape, (120, 3))).query(np.argwhere(np.ones(GRID.shape)))[1]
TRUTH = 1 + _NEAREST_SEED.reshape(GRID.shape)
INTENSITY = _RNG.uniform(100, 1000, len(IDS))


def scan_of(labels, rng, curve=None):
    values = ndimage.gaussian_filter(INTENSITY[labels], 0.5)
    values = (curve(values) if curve else values) + rng.normal(0, 15, GRID.shape)
    return Scan.of([Image(torch.from_numpy(values).float(), GRID)])


def fused(rule, count=6, error_vox=1.0, opinion=None, curve=None):
    """Each atlas is the truth under a smooth random error."""
    rng, atlases = np.random.default_rng(1), []
    for _ in range(count):
        field = ndimage.gaussian_filter(rng.normal(size=(3, *GRID.shape)), (0, 4, 4, 4), mode="wrap")
        field = torch.from_numpy(error_vox * field / field.std()).float()[None]
        labels = LabelMap(torch.from_numpy(TRUTH).short(), IDS, GRID)
        atlases.append(Atlas(scan_of(TRUTH, rng), labels, Transform(GRID, GRID, np.eye(4), field, GRID)))
    target, rule = scan_of(TRUTH, rng, curve), RULES[rule]
    if opinion is not None:
        classes = torch.nn.functional.one_hot(torch.from_numpy(opinion)).movedim(3, 0)[None].float()
        rule = with_opinion(rule, Scan(classes, target.grid, GRID))
    return fuse(target, [lambda atlas=atlas: atlas for atlas in atlases], IDS, rule)


@pytest.mark.parametrize(("rule", "bound"), [("vote", 0.77), ("mvmm", 0.78), ("local", 0.83), ("learned", 0.92)])
def test_each_rule_meets_its_own_bound_with_120_labels(rule, bound):
    assert mean_dice(TRUTH, fused(rule).classes.numpy()) > bound


@pytest.mark.parametrize("curve", [lambda values: 1100 - values, lambda values: 2 * abs(values - 400)])
def test_a_target_in_another_contrast_still_gains_from_its_intensities(curve):
    assert mean_dice(TRUTH, fused("learned", curve=curve).classes.numpy()) > 0.86  # votes alone give 0.78


def test_a_networks_opinion_helps_if_it_knows_these_labels_and_is_passed_over_if_not():
    alone = fused("local").classes
    assert mean_dice(TRUTH, fused("local", opinion=TRUTH).classes.numpy()) > mean_dice(TRUTH, alone.numpy()) + 0.05
    two_swapped = np.select([TRUTH == 1, TRUTH == 2], [2, 1], TRUTH)
    for other in (two_swapped, TRUTH // 2):
        assert torch.equal(fused("local", opinion=other).classes, alone)


def test_more_atlases_help():
    few, many = (mean_dice(TRUTH, fused("local", count).classes.numpy()) for count in (4, 16))
    assert many > few + 0.03


def test_confidence_falls_with_the_true_dice():
    results = [fused("vote", error_vox=error) for error in (0.5, 1.5, 2.5)]
    dice = [mean_dice(TRUTH, each.classes.numpy()) for each in results]
    confidence = [each.agreement.confidence()[1:].mean() for each in results]
    assert np.diff(dice).max() < -0.1
    assert np.diff(confidence).max() < -0.1


def test_strays_are_told_from_atlases_that_hold_fewer_labels_or_cover_less():
    scan, blob = scan_of(TRUTH, np.random.default_rng(0)), np.zeros(GRID.shape, np.int16)
    blob[6:18, 8:20, 8:14], blob[6:18, 8:20, 14:20] = 1, 2

    def atlas(shift=(0, 0, 0), labels=blob):
        grid = Grid(labels.shape, GRID.affine)
        placed = Transform.linear(GRID, GRID, translation(shift))
        return lambda: Atlas(scan, LabelMap.from_array(labels, grid), placed)

    good = [atlas(), atlas((0, 1, 0)), atlas((0, 0, 1)), atlas(labels=blob % 2), atlas(labels=blob[:10])]
    astray = [atlas((0, 9, 0)), atlas((0, -8, 3)), atlas((0, 0, -8))]
    assert strays_among(scan, good + astray, np.arange(3)) == [5, 6, 7]


def test_the_torch_forms_give_the_same_labels():
    with torch_forms():
        plain = fused("local", count=3).classes
    assert (plain != fused("local", count=3).classes).float().mean() < 2e-3
