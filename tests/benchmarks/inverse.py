"""How far forward and then inverse leaves each fixed voxel from where it began, in voxels.

Usage: python -m tests.benchmarks.inverse FOLDER_OF_SCANS...

Both ways of using a result are measured: the transforms in memory, and the two saved fields applied by SimpleITK. ITK's
field is zero outside its grid, so the second leaves out voxels that land outside the moving image.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import rankreg
import SimpleITK as sitk

from tests.support import array, as_itk, offsets

PAIRS = 6


def round_trips(fixed_file, moving_file, scratch):
    transform = rankreg.register(fixed_file, moving_file).transform
    grid, inverse = transform.fixed, transform.inverse()
    points = np.indices(grid.shape).reshape(3, -1).T[::7] @ grid.affine[:3, :3].T + grid.affine[:3, 3]
    in_memory = np.linalg.norm((inverse(transform(points)) - points) @ grid.inverse[:3, :3].T, axis=1).mean()

    fixed, moving = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (fixed_file, moving_file))
    forward, backward = as_itk(transform, scratch), as_itk(inverse, scratch)
    lands = array(sitk.Resample(moving * 0 + 1, fixed, forward, sitk.sitkNearestNeighbor)) > 0
    to_voxels = np.linalg.inv(np.reshape(fixed.GetDirection(), (3, 3)) * fixed.GetSpacing())
    errors = offsets(sitk.CompositeTransform([backward, forward]), fixed)[lands] @ to_voxels.T
    return in_memory, np.linalg.norm(errors, axis=1).mean()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for folder in sys.argv[1:]:
            pairs = itertools.islice(itertools.pairwise(sorted(Path(folder).iterdir())), PAIRS)
            in_memory, from_files = np.mean([round_trips(*pair, Path(scratch)) for pair in pairs], axis=0)
            print(f"{folder}: {in_memory:.3f} in memory, {from_files:.3f} through the files", flush=True)
