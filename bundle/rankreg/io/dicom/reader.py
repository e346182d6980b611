"""A DICOM scan as a volume, with each frame's own position and scale.

ITK's reader would space slices evenly and squarely, give all frames the first one's slope, and invert MONOCHROME1.
"""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydicom

from rankreg.errors import InputError
from rankreg.io import segments
from rankreg.io.dicom import rtstruct
from rankreg.io.dicom.frames import Frame, sole_class_in
from rankreg.io.dicom.pixels import stored_pixels
from rankreg.io.dicom.seg_reader import read_segmentation
from rankreg.io.dicom.series import chosen_volumes
from rankreg.io.paths import files_under
from rankreg.io.volume import Timing, Volume, Wanted, check_size

_TOLERANCE = 0.05  # of a voxel
_ROUNDING_MM = 0.1  # some scanners and anonymisers keep one decimal of a position


def read(path: Path, choice: str | None, wanted: Wanted) -> Volume:
    """A folder of slices, one file of one or many frames, a structure set, or a segmentation."""
    if wanted == "field":
        raise InputError(f"{path}: DICOM, where a displacement field is needed")
    if rtstruct.is_structure_set(path):
        return rtstruct.read_as_labels(path, choice)
    if sole_class_in(path) == pydicom.uid.SegmentationStorage:
        layers = read_segmentation(files_under(path)[0])
        return segments.merged_if_wanted(layers, str(path), wanted)
    volumes = chosen_volumes(path, choice, wanted)
    first, frames = volumes[0], [frame for volume in volumes for frame in volume]
    check_size((*first[0].shape[::-1], len(first)), str(path), len(volumes))
    if any(frame.shape != first[0].shape or abs(frame.axes - first[0].axes).max() > 1e-3 for frame in frames):
        raise InputError(f"{path}: its slices differ in size or direction")
    affine, origins, notes = placement(first, path)
    array = _values(frames).reshape(len(volumes), len(first), *first[0].shape)
    if len(volumes) == 1:
        return Volume(array, affine, notes=notes, origins=origins)
    return Volume(array, affine, notes=notes, origins=origins, kind="series", timing=_timing(volumes))


def placement(frames: Sequence[Frame], path: Path) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    """The affine; each slice's origin too, if they make no rectangular grid; and notes."""
    first, normal = frames[0], frames[0].normal
    positions = np.array([np.zeros(3) if frame.position is None else frame.position for frame in frames])
    affine = np.eye(4)
    affine[:3] = np.column_stack([*first.axes, normal * first.thickness_mm, positions[0]])
    if len(frames) == 1:
        return affine, None, ()
    counts = np.arange(len(frames))
    gap_mm = np.polyfit(counts, positions @ normal, 1)[0]
    affine[:3, 2], affine[:3, 3] = gap_mm * normal, (positions - np.outer(counts, gap_mm * normal)).mean(0)
    errors = positions - affine[:3, 3] - np.outer(counts, affine[:3, 2])
    along_mm = abs(errors @ normal).max()
    across_mm = np.linalg.norm(np.cross(errors, normal), axis=1).max()
    pixel_mm = np.linalg.norm(first.axes, axis=1).min()
    if along_mm <= _TOLERANCE * gap_mm and across_mm <= 2 * _TOLERANCE * pixel_mm:
        return affine, None, ()
    steps = np.diff(positions, axis=0) / _ROUNDING_MM
    is_rounded = np.allclose(steps, steps.round(), atol=1e-3) and gap_mm > 2.5 * _ROUNDING_MM
    if is_rounded and max(along_mm, across_mm) < _ROUNDING_MM:
        return affine, None, (f"{path}: its positions are rounded; the slices are spaced evenly, at {gap_mm:.4g} mm",)
    return affine, positions, tuple(f"{path}: {note}" for note in _gap_notes(frames, positions @ normal))


def _gap_notes(frames: Sequence[Frame], heights: np.ndarray) -> list[str]:
    gaps = np.diff(heights)
    usual = np.percentile(gaps, 50, method="lower")
    multiples = gaps / usual
    if abs(multiples - 1).max() < _TOLERANCE:
        return []
    notes = [f"its slice gaps are uneven, from {gaps.min():.3g} to {gaps.max():.3g} mm"]
    is_multiple = (multiples > 1.5) & (abs(multiples - multiples.round()) < 0.2)
    runs_on = np.pad(abs(np.diff(multiples)) < 0.2, 1)  # a run of equal gaps is a part with thicker slices
    for index in np.flatnonzero(is_multiple & ~runs_on[:-1] & ~runs_on[1:]).tolist():
        between = f"between {frames[index].path.name} and {frames[index + 1].path.name}"
        notes.append(f"a slice seems to be missing in the gap of {gaps[index]:.3g} mm {between}")
    return notes


def _timing(volumes: Sequence[Sequence[Frame]]) -> Timing:
    triggers = [min(frame.trigger_seconds for frame in volume) for volume in volumes]
    if (np.diff(triggers) > 0).all():
        return Timing(tuple(triggers), "s")
    clocks = np.array([min(frame.seconds or 0 for frame in volume) for volume in volumes])
    if (np.diff(clocks) > 0).all():
        return Timing(tuple((clocks - clocks[0]).round(6).tolist()), "s")
    return Timing.even(len(volumes))


def _values(frames: Sequence[Frame]) -> np.ndarray:
    values = np.empty((len(frames), *frames[0].shape), np.float32)
    by_file = collections.defaultdict(list)
    for place, frame in enumerate(frames):
        by_file[frame.path].append((place, frame))
    for path, own in by_file.items():
        stored = stored_pixels(path).reshape(-1, *frames[0].shape)
        for place, frame in own:
            slope, intercept = frame.scale
            values[place] = stored[frame.index] * slope + intercept
    return values
