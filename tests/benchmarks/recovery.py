"""Recover a real scan that was moved by 100 mm and 30°, and then warped by a known smooth field.

Usage: python -m tests.benchmarks.recovery FOLDER_OF_SCANS [--trials N] [--other-contrast]

The fixed image is the scan seen through that map, on an unrotated grid. The error is the mean distance to the true map
inside the body, in voxels of the scan: each component is divided by the spacing along its own axis.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import rankreg
import SimpleITK as sitk

from tests.support import array, as_itk, offsets, smooth_warp, with_values


def trial(path, seed, scratch, other_contrast):
    random = np.random.default_rng(seed)
    scan = sitk.ReadImage(path, sitk.sitkFloat32)
    axis, direction = random.normal(size=(2, 3))
    shift = 100 * direction / np.linalg.norm(direction)
    grid = sitk.Image(scan)
    grid.SetOrigin((scan.GetOrigin() - shift).tolist())
    centre = grid.TransformContinuousIndexToPhysicalPoint((np.subtract(grid.GetSize(), 1) / 2).tolist())
    motion = sitk.VersorRigid3DTransform(axis.tolist(), np.radians(30), shift.tolist(), centre)
    extent = np.multiply(scan.GetSize(), scan.GetSpacing()).prod() ** (1 / 3)
    truth = sitk.CompositeTransform([motion, smooth_warp(grid, seed, 0.04 * extent)])
    field = sitk.GetImageFromArray(expected := offsets(truth, grid), isVector=True)
    field.CopyInformation(grid)
    truth = sitk.DisplacementFieldTransform(field)
    body = sitk.BinaryFillhole(scan > 0.1 * float(np.percentile(array(scan), 99.5)))
    inside = array(sitk.Resample(body, grid, truth, sitk.sitkNearestNeighbor)) > 0

    fixed = sitk.Resample(scan, grid, truth)
    if other_contrast:
        knots = np.multiply([0, 0.3, 0.65, 1], np.percentile(array(scan), 99.5))
        scan = with_values(scan, np.interp(array(scan), knots, [0.4, 1, 0, 0.3]))
    found = as_itk(rankreg.register(fixed, scan).transform, scratch)
    to_voxels = np.linalg.inv(np.reshape(scan.GetDirection(), (3, 3)) * scan.GetSpacing())
    difference = array(found.GetDisplacementField())[inside] - expected[inside]
    return np.linalg.norm(difference @ to_voxels.T, axis=1).mean(), np.linalg.norm(difference, axis=1).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--other-contrast", action="store_true")
    options = parser.parse_args()
    scans, seeds = sorted(options.folder.iterdir()), range(options.trials)
    with tempfile.TemporaryDirectory() as folder:
        errors = [trial(scans[n % len(scans)], n, Path(folder), options.other_contrast) for n in seeds]
    voxels, mm = np.transpose(errors)
    print(f"{np.sum(voxels < 1)} of {len(seeds)} under one voxel")
    print(f"median {np.median(voxels):.2f} voxels ({np.median(mm):.2f} mm), worst {max(voxels):.2f} ({max(mm):.2f} mm)")
