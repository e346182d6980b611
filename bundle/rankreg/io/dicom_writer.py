"""DICOM objects that are derived from a series: a segmentation of it, and another scan resampled onto it."""

import copy
import importlib.metadata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from rankreg.errors import InputError, needed
from rankreg.io.atomic import replacing
from rankreg.io.volume import Volume

_MAY_BE_EMPTY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)
_PLACEMENT = (
    "FrameOfReferenceUID",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "SliceThickness",
    "Rows",
    "Columns",
)
_STALE = (
    "SliceLocation",
    "SpacingBetweenSlices",
    "PixelPaddingValue",
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "ReferencedImageSequence",
)
_SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_SERIES_NUMBER = 9000


def write_segmentation(path: Path, labels: Volume, files: Sequence[Path]) -> None:
    """A DICOM SEG whose frames refer to `files`, the series that `labels` lies on. Segments are numbered from 1."""
    highdicom = needed("highdicom", "dicom")
    if not labels.names:
        raise InputError(f"{path}: a DICOM SEG needs at least one segment, and the label map is empty")
    tissue, version = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue"), importlib.metadata.version("rankreg")
    family = highdicom.sr.CodedConcept("123105", "DCM", "Artificial Intelligence")
    algorithm = highdicom.AlgorithmIdentificationSequence("rankreg", family, version)
    segments = [
        highdicom.seg.SegmentDescription(number, name.replace("\\", "/")[:64], tissue, tissue, "AUTOMATIC", algorithm)
        for number, name in enumerate(labels.names.values(), 1)
    ]
    numbers = np.searchsorted([0, *labels.names], labels.array[0]).astype(np.min_scalar_type(len(segments)))
    with warnings.catch_warnings(action="ignore"):  # the libraries' warnings would quote patient tags
        try:
            sources = _headers(files)
            for source in sources:
                _complete_geometry(source, float(np.linalg.norm(labels.affine[:3, 2])))
            segmentation = highdicom.seg.Segmentation(
                sources, numbers, "BINARY", segments, generate_uid(), _SERIES_NUMBER, generate_uid(), 1,
                "rankreg", "rankreg", version, "0", series_description="rankreg segmentation (research only)",
                specific_character_set="ISO_IR 192",
            )  # fmt: skip
        except (AttributeError, KeyError, ValueError, TypeError) as error:
            raise InputError(f"{files[0].parent}: its headers lack what a DICOM SEG must refer to") from error
        with replacing(path) as partial:
            segmentation.save_as(partial)


def _complete_geometry(header: Any, slice_mm: float) -> None:
    """highdicom wants a thickness, and wants what all frames have in common to be stated once."""
    header.SliceThickness = header.get("SliceThickness") or f"{slice_mm:.6g}"
    if "PerFrameFunctionalGroupsSequence" in header:
        shared, first = header.SharedFunctionalGroupsSequence[0], header.PerFrameFunctionalGroupsSequence[0]
        for name in ("PixelMeasuresSequence", "PlaneOrientationSequence"):
            setattr(shared, name, shared.get(name) or first.get(name))


def write_resampled(folder: Path, values: np.ndarray, onto: Sequence[Path], source: Sequence[Path]) -> None:
    """`values` (z, y, x) of the series `source`, as a new series of its study in the frame of reference of `onto`."""
    with warnings.catch_warnings(action="ignore"):
        places, originals = _headers(onto), _headers(source)
        if len(places) != len(values) or int(originals[0].get("NumberOfFrames") or 1) > 1:
            raise InputError(f"{onto[0].parent}: a resampled series can be made of single-frame files only")
        low, high = float(np.floor(values.min())), float(values.max())
        slope, series = float(f"{max(high - low, 1e-6) / 65000:.6g}"), generate_uid()
        for number, (place, plane) in enumerate(zip(places, values, strict=True), 1):
            image = _derived(originals, place)
            image.SeriesInstanceUID, image.InstanceNumber = series, number
            image.RescaleSlope, image.RescaleIntercept = f"{slope:.6g}", f"{low:.10g}"
            image.add_new("PixelData", "OW", np.round((plane - low) / slope).astype("<u2").tobytes())
            with replacing(folder / f"{number:04d}.dcm") as partial:
                image.save_as(partial, enforce_file_format=True)


def _derived(originals: Sequence[Any], place: Any) -> Any:
    image = copy.deepcopy(originals[0])
    image.remove_private_tags()
    for name in (name for name in _STALE if name in image):
        del image[name]
    for name in _PLACEMENT:
        setattr(image, name, place.get(name))
    image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.ImageType, image.SeriesNumber = ["DERIVED", "SECONDARY", "REFORMATTED"], _SERIES_NUMBER + 1
    image.SeriesDescription = image.DerivationDescription = "Registered by rankreg (research only)"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 16, 15, 0
    image.SourceImageSequence = [pydicom.Dataset() for _ in originals]
    for reference, original in zip(image.SourceImageSequence, originals, strict=True):
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = (
            original.SOPClassUID,
            original.SOPInstanceUID,
        )
    return image


def _headers(files: Sequence[Path]) -> list[Any]:
    """Anonymisers remove tags that a derived object must repeat. Identifiers are then made from the images' own."""
    headers = [pydicom.dcmread(file, stop_before_pixels=True, force=True) for file in files]
    origin = f"{headers[0].get('SeriesInstanceUID')} {headers[0].get('ImagePositionPatient')}"
    for number, header in enumerate(headers):
        header.decode()
        meta, kind = header.file_meta, CTImageStorage if header.get("Modality") == "CT" else MRImageStorage
        stand_ins = {
            **dict.fromkeys(_MAY_BE_EMPTY, ""),
            **{name: generate_uid(entropy_srcs=[origin, name]) for name in _SHARED_UIDS},
            "SOPClassUID": meta.get("MediaStorageSOPClassUID") or kind,
            "SOPInstanceUID": meta.get("MediaStorageSOPInstanceUID")
            or generate_uid(entropy_srcs=[origin, str(number)]),
        }
        for name, value in stand_ins.items():
            setattr(header, name, header.get(name) or value)
    return headers
