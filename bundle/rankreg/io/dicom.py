"""A DICOM series as one volume. ITK decodes each file; which files belong, and where they lie, is decided here.

ITK's own series reader would space slices evenly and squarely, whatever their headers say. No patient tag is ever read.
"""

import collections
import dataclasses
import math
import warnings
from pathlib import Path

import numpy as np
import pydicom

from rankreg.errors import InputError
from rankreg.io import itk
from rankreg.io.files import files_under
from rankreg.io.volume import FLIP_LPS, Volume, check_size

_MOST_IN_A_LOCALISER = 3
_TOLERANCE = 0.05  # of a voxel
_NOT_SCANS = ("SEG", "RTSTRUCT", "RTDOSE", "SR", "PR", "KO")
_TIMES = ("FrameTime", "FrameTimeVector", "TimeSlotVector", "TimeSliceVector", "AngularViewVector")
_NAMES = [
    *(
        "SOPInstanceUID",
        "SeriesInstanceUID",
        "SeriesNumber",
        "Modality",
        "ImageType",
        "Rows",
        "Columns",
        "NumberOfFrames",
    ),
    *("ImagePositionPatient", "ImageOrientationPatient", "PerFrameFunctionalGroupsSequence"),
    *("PixelSpacing", "SpacingBetweenSlices", *_TIMES),
]
_TAGS = [pydicom.tag.Tag(name) for name in _NAMES]


@dataclasses.dataclass(frozen=True)
class _File:
    path: Path
    series: str
    number: str
    kind: str  # the modality, or MOSAIC
    size: tuple[int, int, int]
    in_plane: tuple[float, ...]  # the directions of rows and columns, and the pixel's sides
    normal: tuple[float, ...]
    positions: np.ndarray  # (frame, 3), in RAS
    evenly_spaced: bool  # the header says so, in place of a position for each frame, as in nuclear medicine


def series_files(folder: Path, number: str | None = None) -> list[Path]:
    """The files of the folder's one series, or of the one with that `number`, in order of position."""
    return [file.path for file in _series(folder, number)]


def read(path: Path, vectors: bool = False, number: str | None = None) -> Volume:
    """A folder of slices, or one file of one or many frames."""
    if vectors:
        raise InputError(f"{path}: DICOM, where a displacement field is needed")
    files = _series(path, number)
    check_size((*files[0].size[:2], sum(file.size[2] for file in files)), str(path))
    shapes = np.array([[*file.size[:2], *file.in_plane] for file in files])
    if not np.allclose(shapes, shapes[0], rtol=0, atol=1e-3):
        raise InputError(f"{path}: its slices differ in size or direction")
    first = itk.read(files[0].path)
    if len(files) > 1 and all(file.size[2] == 1 for file in files):
        array = itk.read_slices([file.path for file in files])
    else:
        array = np.concatenate([first.array, *(itk.read(file.path).array for file in files[1:])], 1)
    affine, positions = first.affine.copy(), np.concatenate([file.positions for file in files])
    pixel_mm = np.linalg.norm(affine[:3, :2], axis=0).min()
    if array.shape[1] > 1 and not (len(files) == 1 and len(positions) <= 1 and files[0].evenly_spaced):
        if len(positions) != array.shape[1]:
            raise InputError(f"{path}: its frames have no positions, so they may be times and not slices")
        affine[:3, 2], affine[:3, 3] = _step(positions, affine[:3, 2], pixel_mm, path), positions[0]
    return Volume(array, affine)


def _series(path: Path, number: str | None) -> list[_File]:
    with warnings.catch_warnings(action="ignore"):  # pydicom's would quote the values of tags
        paths = files_under(path)
        nearest = (each for each in paths if path in (each, each.parent))  # subfolders count only if there are none
        copies = dict(filter(None, map(_header, nearest))) or dict(filter(None, map(_header, paths)))
    series = collections.defaultdict(list)
    for file in copies.values():
        series[file.series].append(file)
    scans = [files for files in series.values() if files[0].kind not in _NOT_SCANS]
    if not scans:
        found = f"a DICOM {next(iter(copies.values())).kind} object" if copies else "no DICOM image"
        raise InputError(f"{path}: holds {found}, where a scan is needed")
    frames = [sum(file.size[2] for file in files) for files in scans]
    numbers = [files[0].number for files in scans]
    numbers = numbers if len(set(numbers)) == len(numbers) else [str(n) for n in range(1, len(scans) + 1)]
    if number is None:
        chosen = [files for files, count in zip(scans, frames, strict=True) if count > _MOST_IN_A_LOCALISER] or scans
    else:
        chosen = [files for files, own in zip(scans, numbers, strict=True) if own == number]
    if len(chosen) != 1:
        listed = "; ".join(
            f"@{own}: {count} {files[0].kind} slices from {files[0].path.name}"
            for files, count, own in zip(scans, frames, numbers, strict=True)
        )
        raise InputError(f"{path}: holds {len(scans)} DICOM series ({listed}); add one's number, as {path}@N")
    if chosen[0][0].kind == "MOSAIC":
        raise InputError(f"{path}: a Siemens mosaic, with many slices in one picture; convert it to NIfTI first")
    return _stack(chosen[0])


def _stack(files: list[_File]) -> list[_File]:
    """In order of position, and without a localiser that was filed in the same series."""
    normal = np.array(collections.Counter(file.normal for file in files).most_common(1)[0][0])
    stack = [file for file in files if math.dist(file.normal, normal) < 0.08]
    kept = stack if len(files) - len(stack) <= _MOST_IN_A_LOCALISER < len(stack) else files
    return sorted(kept, key=lambda file: float(file.positions[:1].sum(0) @ normal))


def _header(path: Path) -> tuple[str, _File] | None:
    """A file's own identifier, which its copies share, and what places it. None if it holds no DICOM image."""
    if not pydicom.misc.is_dicom(path) and path.suffix.lower() not in ("", ".dcm", ".ima"):
        return None
    try:
        tags = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=_TAGS)
        if "Rows" not in tags and "Modality" not in tags and path.suffix.lower() not in (".dcm", ".ima"):
            return None
        if "Rows" not in tags and tags.Modality not in ("CT", "MR", "PT"):
            return None
        frames = [
            frame.PlanePositionSequence[0]
            for frame in tags.get("PerFrameFunctionalGroupsSequence", [])
            if "PlanePositionSequence" in frame
        ]
        positions = np.array(
            [part.ImagePositionPatient for part in frames or [tags] if part.get("ImagePositionPatient")], float
        )
        across, down = np.array(tags.get("ImageOrientationPatient") or [1, 0, 0, 0, 1, 0], float).reshape(2, 3)
        sides = np.array(tags.get("PixelSpacing") or [1, 1], float).reshape(2)
        size = int(tags.Columns), int(tags.Rows), int(tags.get("NumberOfFrames") or 1)
        kind = "MOSAIC" if "MOSAIC" in (tags.get("ImageType") or ()) else str(tags.get("Modality", ""))
        normal = tuple((np.cross(across, down) @ FLIP_LPS[:3, :3]).round(2).tolist())
        series, number = str(tags.get("SeriesInstanceUID", "")), str(tags.get("SeriesNumber") or 0)
        even = bool(tags.get("SpacingBetweenSlices")) and not any(name in tags for name in _TIMES)
        file = _File(
            path,
            series,
            number,
            kind,
            size,
            (*across, *down, *sides),
            normal,
            positions.reshape(-1, 3) @ FLIP_LPS[:3, :3],
            even,
        )
    except Exception as error:  # pydicom raises a dozen kinds on damaged files; a slice must not be dropped in silence
        if not pydicom.misc.is_dicom(path) and path.suffix.lower() not in (".dcm", ".ima"):
            return None
        raise InputError(f"{path}: its DICOM header is cut short or damaged ({type(error).__name__})") from None
    return f"{series} {tags.get('SOPInstanceUID') or path} {positions.tolist()}", file


def _step(positions: np.ndarray, normal: np.ndarray, pixel_mm: float, path: Path) -> np.ndarray:
    """The step from each slice to the next, if they make a rectangular grid."""
    steps = np.diff(positions, axis=0)
    mean, gaps = steps.mean(0), np.linalg.norm(steps, axis=1)
    if len(np.unique((positions / (_TOLERANCE * pixel_mm)).round(), axis=0)) < len(positions):
        raise InputError(f"{path}: several slices share a position (time points or echoes), where one volume is needed")
    if np.linalg.norm(np.cumsum(steps - mean, 0), axis=1).max() > _TOLERANCE * gaps.mean():
        raise InputError(f"{path}: uneven slice gaps, of {gaps.min():.3g} to {gaps.max():.3g} mm; is a slice missing?")
    upright = normal * (normal @ mean) / (normal @ normal)
    if math.dist(mean, upright) * len(steps) > 5 * _TOLERANCE * pixel_mm:
        raise InputError(f"{path}: its grid is sheared (gantry tilt); resample it to a rectangular grid first")
    return upright
