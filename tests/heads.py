"""Generated heads, with a folded cortex, in the contrasts of the clinic."""

import functools

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from support import array, grid_like, with_values

VOXEL = 3.0
GRID = grid_like((56, 64, 52), (VOXEL,) * 3)
AIR, SCALP, SKULL, FLUID, GREY, WHITE = range(6)
VALUES = {  # of each tissue, in that order
    "T1": (0, 900, 60, 150, 450, 650),
    "T2": (0, 500, 40, 1000, 550, 350),
    "FLAIR": (0, 450, 40, 80, 800, 600),
    "CT": (-1000, 20, 1200, 5, 40, 28),
    "PET": (0, 60, 10, 10, 1000, 250),
}


@functools.cache
def tissues(seed=0):
    """On a grid twice as fine as `GRID`, so that the scans have partial volumes."""
    random = np.random.default_rng(seed)
    shape = 2 * np.array(GRID.GetSize()[::-1])
    z, y, x = ((2 * index + 1) / side - 1 for index, side in zip(np.indices(shape), shape, strict=True))

    def waves(sigma):
        field = ndimage.zoom(ndimage.gaussian_filter(random.normal(size=shape // 2), sigma, mode="wrap"), 2, order=1)
        return field / field.std()

    radius = np.sqrt((z / 0.72) ** 2 + (y / 0.8) ** 2 + (x / (0.72 - 0.12 * y)) ** 2) + 0.02 * waves(6)
    classes = np.select([radius > 1, radius > 0.9, radius > 0.82, radius > 0.78], [AIR, SCALP, SKULL, FLUID], WHITE)
    folds = waves(1.5) + 4 * (radius - 0.55)
    classes[(classes == WHITE) & (folds > 0)] = GREY
    classes[(classes == GREY) & (folds > 1.7)] = FLUID
    classes[((z - 0.1) / 0.12) ** 2 + ((y + 0.1) / 0.3) ** 2 + ((abs(x) - 0.13) / 0.08) ** 2 < 1] = FLUID
    return classes


def head(contrast="T1", seed=0):
    """Without noise, which `scanned` adds."""
    fine = np.take(VALUES[contrast], tissues(seed)).astype(np.float32)
    return with_values(GRID, ndimage.gaussian_filter(_halved(fine), 1.0 if contrast == "PET" else 0.4))


def person():
    """Another person: other folds, in a head of another shape."""
    shape = sitk.BSplineTransformInitializer(GRID, [10] * 3)
    shape.SetParameters(np.random.default_rng(0).normal(0, 10, shape.GetNumberOfParameters()).tolist())
    return scanned(head(seed=1), sitk.CompositeTransform([sitk.ScaleTransform(3, [1.1] * 3), shape]))


def region(*kinds, seed=0):
    return with_values(GRID, (_halved(np.isin(tissues(seed), kinds)) > 0.5).astype(np.uint8))


def scanned(image, motion=None, grid=GRID, seed=0, noise=8):
    """Resampled through `motion`, so that the header holds no hint of it. The true map to it is the inverse."""
    motion = motion or sitk.Transform(3, sitk.sitkIdentity)
    values = array(sitk.Resample(image, grid, motion, sitk.sitkBSpline, float(array(image)[0, 0, 0])))
    return with_values(grid, (values + np.random.default_rng(seed).normal(0, noise, values.shape)).astype(np.float32))


def motion(degrees, shift_mm, seed=0):
    axis, heading = (vector / np.linalg.norm(vector) for vector in np.random.default_rng(seed).normal(size=(2, 3)))
    return sitk.VersorRigid3DTransform(axis.tolist(), np.radians(degrees), (shift_mm * heading).tolist())


def ball(centre_mm, radius_mm):
    points = array(
        sitk.PhysicalPointSource(sitk.sitkVectorFloat32, GRID.GetSize(), GRID.GetOrigin(), GRID.GetSpacing())
    )
    return with_values(GRID, (np.linalg.norm(points - centre_mm, axis=-1) < radius_mm).astype(np.uint8))


def _halved(fine):
    return fine.reshape(np.ravel([(side // 2, 2) for side in fine.shape])).mean((1, 3, 5))
