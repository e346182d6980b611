"""Recover a real scan that was moved by 100 mm and 30°, and then warped by a known smooth field.

Usage: python -m tests.benchmarks.recovery FOLDER_OF_SCANS [TRIALS]

The fixed image is the scan seen through that map, on an unrotated grid. The error is the mean distance to the true map
inside the body, in voxels of the scan: each component is divided by the spacing along its own axis.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import rankreg
import SimpleITK as sitk

from tests.support import array, as_itk, offsets, smooth_warp


def trial(path, seed, scratch):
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

    found = as_itk(rankreg.register(sitk.Resample(scan, grid, truth), scan).transform, scratch)
    to_voxels = np.linalg.inv(np.reshape(scan.GetDirection(), (3, 3)) * scan.GetSpacing())
    difference = array(found.GetDisplacementField())[inside] - expected[inside]
    return np.linalg.norm(difference @ to_voxels.T, axis=1).mean()


if __name__ == "__main__":
    scans, trials = sorted(Path(sys.argv[1]).iterdir()), int(sys.argv[2]) if sys.argv[2:] else 100
    with tempfile.TemporaryDirectory() as folder:
        errors = np.array([trial(scans[seed % len(scans)], seed, Path(folder)) for seed in range(trials)])
    print(f"{np.sum(errors < 1)} of {trials} under one voxel; median {np.median(errors):.2f}, worst {errors.max():.2f}")
