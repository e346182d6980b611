"""Generated inputs, and checks that rest on SimpleITK alone."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from rankreg.training.phantoms import phantom

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real scans in ../shared/data are not here")


def itk_phantom(seed=0, shape=(28, 40, 40), spacing=4.0):
    """A phantom and its labels, centred on the origin."""
    pair = []
    image, labels = phantom(seed, shape, spacing)
    for array in (image.values.numpy(), labels.array):
        pair.append(sitk.GetImageFromArray(array))
        pair[-1].SetSpacing([spacing] * 3)
        pair[-1].SetOrigin([-(side - 1) / 2 * spacing for side in shape[::-1]])
    return pair


def grid_like(size, spacing, angles=(0, 0, 0), centre=(0, 0, 0), flips=(1, 1, 1)):
    grid = sitk.Image(list(size), sitk.sitkFloat32)
    direction = np.reshape(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix(), (3, 3)) * flips
    grid.SetSpacing(list(spacing))
    grid.SetDirection(direction.ravel().tolist())
    grid.SetOrigin((centre - direction @ (np.subtract(size, 1) / 2 * spacing)).tolist())
    return grid


def with_values(image, values):
    result = sitk.GetImageFromArray(np.asarray(values))
    result.CopyInformation(image)
    return result


def moved(image, shift=(0, 0, 0), axis=(0, 0, 1), degrees=0):
    """The same voxels elsewhere in the world, and the map from their old places to their new ones."""
    motion = sitk.VersorRigid3DTransform([float(a) for a in axis], np.radians(degrees), [float(s) for s in shift])
    motion.SetCenter(image.TransformContinuousIndexToPhysicalPoint((np.subtract(image.GetSize(), 1) / 2).tolist()))
    result = sitk.Image(image)
    result.SetOrigin(motion.TransformPoint(image.GetOrigin()))
    result.SetDirection((np.reshape(motion.GetMatrix(), (3, 3)) @ np.reshape(image.GetDirection(), (3, 3))).ravel())
    return result, motion


def write(image, path):
    sitk.WriteImage(image, str(path))
    return str(path)


def array(image):
    return sitk.GetArrayFromImage(image if isinstance(image, sitk.Image) else sitk.ReadImage(str(image)))


def field_transform(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(str(path), sitk.sitkVectorFloat64))


def as_itk(transform, folder):
    transform.save(folder / "saved_field.nii")
    return field_transform(folder / "saved_field.nii")


def offsets(transform, grid):
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    return array(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *geometry))


def error_mm(found, truth, mask):
    """The mean distance between two ITK transforms, where `mask` is not zero."""
    return np.linalg.norm(offsets(found, mask) - offsets(truth, mask), axis=-1)[array(mask) > 0].mean()


def itk_dice(transform, fixed_labels, moving_labels):
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(fixed_labels, sitk.Resample(moving_labels, fixed_labels, transform, sitk.sitkNearestNeighbor))
    return np.mean([overlap.GetDiceCoefficient(int(label)) for label in np.unique(array(fixed_labels))[1:]])


def smooth_warp(grid, seed, size_mm):
    """A seeded B-spline transform over a grid, with control points moved by about `size_mm`."""
    warp = sitk.BSplineTransformInitializer(grid, [3] * grid.GetDimension())
    warp.SetParameters(np.random.default_rng(seed).normal(0, size_mm, warp.GetNumberOfParameters()).tolist())
    return warp


def make_folder(folder, seeds=range(14), plane=slice(None)):
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for seed in seeds:
        for kind, image in zip(("images", "labels"), itk_phantom(seed, (16, 24, 24 + seed % 3), 6.0), strict=True):
            write(image[:, :, plane], folder / kind / f"case{seed:02d}.nii.gz")
    return folder
