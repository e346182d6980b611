"""Scans that other tools have been at: stripped and resampled, z-scored, averaged, or made as a ratio of two."""

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
import torch
from heads import FLUID, GREY, VOXEL, WHITE, head, motion, person, region, scanned
from rankreg.preprocessing.curves import LEVELS, bend, histogram_curve, predicting_curve, through_curve
from rankreg.preprocessing.scan import Scan
from support import array, as_itk, error_mm, with_values

BRAIN = sitk.BinaryFillhole(region(FLUID, GREY, WHITE))
INSIDE = array(BRAIN) > 0
STRIPPED = with_values(BRAIN, array(scanned(head())) * INSIDE)
SOFTENED = {
    "linear": lambda: sitk.Resample(STRIPPED, motion(3, 2), sitk.sitkLinear),
    "spline": lambda: sitk.Resample(STRIPPED, motion(3, 2), sitk.sitkBSpline),
    "smoothed": lambda: sitk.SmoothingRecursiveGaussian(STRIPPED, 0.7 * VOXEL),
}


def seen(image):
    return Scan.of([rankreg.Image.read(image)])


def as_a_ratio(image):
    """Where there is no signal, an MP2RAGE holds any value."""
    values = array(image)
    return with_values(image, np.where(values > 100, values, np.random.default_rng(0).uniform(0, 900, values.shape)))


@pytest.mark.parametrize("how", SOFTENED)
def test_a_stripped_brain_with_a_soft_edge_meets_the_brain_of_a_whole_head(tmp_path, how):
    fixed, other = SOFTENED[how](), sitk.BinaryFillhole(region(FLUID, GREY, WHITE, seed=1))
    result = rankreg.register(fixed, scanned(head(seed=1)))
    found = array(sitk.Resample(other, as_itk(result.transform, tmp_path), sitk.sitkNearestNeighbor)) > 0
    truth = INSIDE if how == "smoothed" else array(sitk.Resample(BRAIN, motion(3, 2), sitk.sitkNearestNeighbor)) > 0
    assert result.measurements.blank == ("fixed",)
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.93


@pytest.mark.parametrize("contrast", ["T1", "T2", "FLAIR"])
def test_a_whole_head_in_silent_air_is_not_taken_for_a_stripped_one(contrast):
    assert seen(head(contrast)).blank is None


def test_a_brain_that_was_z_scored_in_its_mask_is_seen_as_a_stripped_one():
    values = array(STRIPPED)
    z_scored = seen(with_values(BRAIN, (values - values[INSIDE].mean()) / values[INSIDE].std() * INSIDE))
    plain = seen(STRIPPED)
    assert np.corrcoef(z_scored.values.flatten(), plain.values.flatten())[0, 1] > 0.9
    assert torch.equal(z_scored.values[plain.blank > 0], plain.values[plain.blank > 0])


def test_air_that_is_full_of_noise_does_not_hold_a_scan_back(tmp_path):
    moved = motion(10, 12)
    fixed = as_a_ratio(scanned(head()))
    assert seen(fixed).values[0, 0, :4].mean() < 0.05
    result = rankreg.register(fixed, scanned(head("FLAIR"), moved, seed=1))
    assert error_mm(as_itk(result.transform, tmp_path), moved.GetInverse(), BRAIN) < 0.3 * VOXEL


def test_a_scan_that_is_noisy_throughout_keeps_its_values():
    noisy = scanned(head(), noise=300)
    assert np.corrcoef(np.sort(seen(noisy).values, axis=None), np.sort(array(noisy), axis=None))[0, 1] > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_curves_of_brightness_are_recovered(seed):
    random = np.random.default_rng(seed)
    source, power = random.random(20_000), random.uniform(1.8, 2.5)
    rising = histogram_curve(source, random.permutation(source**power))
    assert np.allclose(rising, LEVELS**power, atol=0.02)
    arch = predicting_curve(source, np.sin(np.pi * source))
    found = through_curve(torch.from_numpy(source), arch).numpy()
    assert np.quantile(abs(found - np.sin(np.pi * source)), 0.9) < 0.03
    assert bend(0.2 + LEVELS / 2, source) < 1e-3 < 0.15 < bend(rising, source) < 0.9 < bend(arch, source)


def test_padding_changes_little():
    fixed, moving = (image[12:44, 14:50, 12:40] for image in (scanned(head()), person()))
    padded = sitk.ConstantPad(fixed, (20, 9, 0), (15, 0, 12), float(array(fixed).min()))
    assert seen(padded).unpadded().grid.matches(seen(fixed).grid)
    assert seen(STRIPPED).unpadded().grid.matches(seen(STRIPPED).grid)
    points = seen(fixed).grid.points_at(np.argwhere(np.ones(seen(fixed).grid.shape)))
    plain, with_padding = (rankreg.register(each, moving).transform(points) for each in (fixed, padded))
    assert np.linalg.norm(plain - with_padding, axis=1).mean() < 0.25 * VOXEL


def test_the_faces_of_a_block_are_not_cut_off_as_padding():
    block = np.zeros(INSIDE.shape, np.float32)
    block[15:35, 20:44, 18:36] = 1
    result = rankreg.register(with_values(BRAIN, block), with_values(BRAIN, np.roll(block, 3, 2)), transform="rigid")
    assert np.mean(abs(result.warped.array - block) > 0.5) < 0.001
