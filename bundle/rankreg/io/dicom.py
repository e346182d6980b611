"""A folder of DICOM slices as one volume. ITK decodes each slice; their placement is checked here.

ITK's own series reader spaces slices evenly and squarely, whatever their headers say.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from rankreg.errors import InputError
from rankreg.io import itk
from rankreg.io.volume import Volume, check_size

_MOST_IN_A_LOCALISER = 3
_TOLERANCE = 0.05  # of a voxel


def series_files(folder: Path) -> list[Path]:
    """The files of the folder's one series, in order of position. A localiser beside it is left out."""
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # its warnings would repeat the messages below
    reader = sitk.ImageSeriesReader
    series = {uid: reader.GetGDCMSeriesFileNames(str(folder), uid) for uid in reader.GetGDCMSeriesIDs(str(folder))}
    scans = {uid: files for uid, files in series.items() if len(files) > _MOST_IN_A_LOCALISER} or series
    if not scans:
        raise InputError(f"{folder}: a folder with no DICOM series in it")
    if len(scans) > 1:
        listed = "; ".join(f"{len(files)} files from {Path(files[0]).name}" for files in scans.values())
        raise InputError(f"{folder}: holds {len(scans)} DICOM series ({listed}); give a folder with one")
    return [Path(name) for name in next(iter(scans.values()))]


def read(folder: Path, vectors: bool = False) -> Volume:
    if vectors:
        raise InputError(f"{folder}: a folder, where a displacement field is needed")
    files = series_files(folder)
    first = itk.read(files[0])
    if len(files) == 1:  # one slice, or a multi-frame file
        return first
    check_size((*first.array.shape[:1:-1], len(files), first.array.shape[1]), str(folder))
    slices = [first, *map(itk.read, files[1:])]
    return Volume(np.concatenate([part.array for part in slices], 1), _placement(slices, folder))


def _placement(slices: Sequence[Volume], folder: Path) -> np.ndarray:
    affines, affine = np.stack([part.affine for part in slices]), slices[0].affine.copy()
    pixel_mm = np.linalg.norm(affine[:3, :2], axis=0).min()
    if len({part.array.shape for part in slices}) > 1 or np.ptp(affines[:, :3, :2], axis=0).max() > 1e-3 * pixel_mm:
        raise InputError(f"{folder}: its slices differ in size or direction")
    steps = np.diff(affines[:, :3, 3], axis=0)
    affine[:3, 2] = steps.mean(0)
    gaps = np.linalg.norm(steps, axis=1)
    if gaps.min() < _TOLERANCE * pixel_mm:
        raise InputError(
            f"{folder}: several slices share a position (time points or echoes), where one volume is needed"
        )
    if np.linalg.norm(np.cumsum(steps - steps.mean(0), 0), axis=1).max() > _TOLERANCE * gaps.mean():
        raise InputError(
            f"{folder}: uneven slice gaps, of {gaps.min():.3g} to {gaps.max():.3g} mm; is a slice missing?"
        )
    normal = slices[0].affine[:3, 2] / np.linalg.norm(slices[0].affine[:3, 2])
    upright = normal * (normal @ affine[:3, 2])
    if np.linalg.norm(affine[:3, 2] - upright) * len(steps) > 5 * _TOLERANCE * pixel_mm:
        raise InputError(f"{folder}: its grid is sheared (gantry tilt); resample it to a rectangular grid first")
    affine[:3, 2] = upright
    return affine
