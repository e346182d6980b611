"""The frames of a DICOM file: where each lies, how it is scaled, and what tells it from the others."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import TM

from rankreg.errors import InputError
from rankreg.io.paths import files_under
from rankreg.io.volume import check_size

TO_RAS = np.array([-1.0, -1.0, 1.0])
_SUFFIXES = (".dcm", ".ima")
_TIMED = ("FrameTime", "FrameTimeVector", "TimeSlotVector", "TimeSliceVector", "AngularViewVector")
_IMAGE_PARTS = {"M": "magnitude", "P": "phase", "R": "real", "I": "imaginary", "W": "water", "F": "fat"}
_PART_NAMES = (*_IMAGE_PARTS.values(), "in_phase", "out_phase")
# The functional group in which an enhanced file keeps each tag that a single-frame file has at its top.
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "ComplexImageComponent": "MRImageFrameTypeSequence",
    "TemporalPositionIndex": "FrameContentSequence",
    "FrameAcquisitionDateTime": "FrameContentSequence",
    "NominalCardiacTriggerDelayTime": "CardiacSynchronizationSequence",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    path: Path
    index: int  # within its file
    instance: str  # shared by the copies of a file
    series: str
    number: str  # of the series
    modality: str  # or MOSAIC
    shape: tuple[int, int]  # rows and columns
    axes: np.ndarray  # (2, 3): the steps along a row and down a column, in RAS millimetres
    position: np.ndarray | None  # of its first pixel
    thickness_mm: float
    scale: tuple[float, float]  # the slope and the intercept
    contrast: str  # its echo time, and whether it is a magnitude or a phase
    acquisition: int
    seconds: float | None  # when it was taken
    trigger_seconds: float  # within the heartbeat, or the dynamic scan
    order: tuple[float, ...]  # among the frames at one position

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.axes)
        return normal / np.linalg.norm(normal)


def read_dataset(path: Path, pixels: bool = True) -> Any:
    """A whole file, even one without the preamble."""
    with warnings.catch_warnings(action="ignore"):  # pydicom's would quote the values of tags
        dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian if _is_explicit(path) else ImplicitVRLittleEndian
    return dataset


def save_dataset(dataset: Any, path: Path) -> None:
    if int(pydicom.__version__.partition(".")[0]) >= 3:
        dataset.save_as(path, enforce_file_format=True)
    else:  # the version that MONAI Label needs
        dataset.is_little_endian, dataset.is_implicit_VR = True, dataset.file_meta.TransferSyntaxUID.is_implicit_VR
        dataset.save_as(path, write_like_original=False)


def _is_explicit(path: Path) -> bool:
    """Whether the first element of a bare data set names its value representation."""
    with path.open("rb") as file:
        return file.read(6)[4:].isalpha()


def sole_class_in(path: Path) -> str | None:
    """The SOP class of a file, or of a folder's only file."""
    files = files_under(path)
    try:
        return read_dataset(files[0], pixels=False).get("SOPClassUID") if len(files) == 1 else None
    except Exception:  # the reader of images will say what is wrong with it
        return None


def frames_in(path: Path) -> list[Frame] | None:
    """None for a file that is no DICOM, and no frames for an object that is no image."""
    claims_to_be = path.suffix.lower() in _SUFFIXES or pydicom.misc.is_dicom(path)
    if not claims_to_be and path.suffix[1:].isalpha():
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tags = read_dataset(path, pixels=False)
            if not claims_to_be and "Rows" not in tags and "Modality" not in tags:
                return None
            return _frames(path, tags) if _is_image(tags) else []
    except InputError:
        raise
    except Exception as error:  # pydicom raises a dozen kinds on damaged files; a slice must not be dropped in silence
        if not claims_to_be:
            return None
        raise InputError(f"{path}: its DICOM header is cut short or damaged ({type(error).__name__})") from None


def _is_image(tags: Any) -> bool:
    """True for what should hold pixels, even if it was cut short before them."""
    kind = UID(tags.get("SOPClassUID") or tags.file_meta.get("MediaStorageSOPClassUID") or "").name
    if "Spectroscopy" in kind or "Directory" in kind:
        return False
    if "Rows" in tags or "Image Storage" in kind:
        return True
    return "SeriesInstanceUID" not in tags and tags.get("Modality", "CT") in ("CT", "MR", "PT")


def _frames(path: Path, tags: Any) -> list[Frame]:
    count = int(tags.get("NumberOfFrames") or 1)
    check_size((int(tags.Columns), int(tags.Rows)), str(path), count)
    each = tags.get("PerFrameFunctionalGroupsSequence") or [None] * count
    if len(each) != count:
        raise ValueError("it describes more frames, or fewer, than it has")
    shared = tags.get("SharedFunctionalGroupsSequence") or []
    return [_frame(path, index, tags, [own, *shared] if own else shared) for index, own in enumerate(each)]


def _frame(path: Path, index: int, tags: Any, groups: Sequence[Any]) -> Frame:
    def value(name: str, default: Any = None) -> Any:
        items = [group[_GROUPS[name]][0] for group in groups if name in _GROUPS and group.get(_GROUPS[name])]
        for place in (*items, tags, *(tags.get("DetectorInformationSequence") or ())):
            if place.get(name) not in (None, ""):
                return place.get(name)
        return default

    directions = np.array(value("ImageOrientationPatient", [1, 0, 0, 0, 1, 0]), float).reshape(2, 3) * TO_RAS
    sides = np.array(value("PixelSpacing", value("ImagerPixelSpacing", [1, 1])), float).reshape(2)[::-1]
    normal = np.cross(*directions)
    if not (np.linalg.norm(normal) > 0.5 and (sides > 0).all()):
        raise ValueError("it gives no pixel size and direction")
    axes = directions / np.linalg.norm(directions, axis=1, keepdims=True) * sides[:, None]
    position = value("ImagePositionPatient")
    position = None if position is None else np.array(position, float).reshape(3) * TO_RAS
    if (height_mm := _height_mm(tags, index)) is not None:
        position = (0 if position is None else position) + height_mm * normal
    slope = float(value("DoseGridScaling", value("RescaleSlope", 1)))
    seconds = _seconds(value, index)
    trigger_seconds = float(value("NominalCardiacTriggerDelayTime", value("TriggerTime", 0))) / 1000
    time_index = float(value("TemporalPositionIndex", value("TemporalPositionIdentifier", 0)))
    return Frame(
        path,
        index,
        str(tags.get("SOPInstanceUID") or path),
        str(tags.get("SeriesInstanceUID", "")),
        str(abs(int(tags.get("SeriesNumber") or 0))),
        "MOSAIC" if "MOSAIC" in (tags.get("ImageType") or ()) else str(tags.get("Modality", "")),
        (int(tags.Rows), int(tags.Columns)),
        axes,
        position,
        abs(float(value("SpacingBetweenSlices") or value("SliceThickness") or 1)),
        (slope, float(value("RescaleIntercept", 0))),
        _contrast(value),
        int(value("AcquisitionNumber", 0)),
        seconds,
        trigger_seconds,
        (time_index, trigger_seconds, seconds or 0, float(value("InstanceNumber", 0)), index),
    )


def _height_mm(tags: Any, index: int) -> float | None:
    """Of a frame above the first, in the files that give no position for each: dose, and nuclear medicine."""
    if "PerFrameFunctionalGroupsSequence" in tags or int(tags.get("NumberOfFrames") or 1) == 1:
        return None
    if offsets := tags.get("GridFrameOffsetVector"):
        return float(offsets[index]) - float(offsets[0])
    if tags.get("SpacingBetweenSlices") and not any(name in tags for name in _TIMED):
        return index * float(tags.SpacingBetweenSlices)
    return None


def _contrast(value: Any) -> str:
    echo = value("EffectiveEchoTime", value("EchoTime"))
    words = [str(value("ComplexImageComponent", "")), *value("ImageType", [])[2:]]
    parts = [_IMAGE_PARTS.get(word, word.lower()) for word in words]
    known = [part for part in dict.fromkeys(parts) if part in _PART_NAMES]
    return ", ".join([f"echo {float(echo):g} ms", *known] if echo else known)


def _seconds(value: Any, index: int) -> float | None:
    """Within the day, or within the file's own run of frames."""
    if value("FrameTime") and int(value("NumberOfFrames", 1)) > 1:
        return index * float(value("FrameTime")) / 1000
    clock = str(value("FrameAcquisitionDateTime", ""))[8:21] or str(value("AcquisitionTime", ""))
    try:
        time = TM(clock)
    except ValueError:  # anonymisers leave anything here
        return None
    return None if time is None else 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6
