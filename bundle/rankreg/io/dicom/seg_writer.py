"""A label map as a DICOM segmentation of its series."""

from typing import Any

import numpy as np
from pydicom.uid import generate_uid

import rankreg
from rankreg.errors import InputError, needed
from rankreg.io.atomic import replacing
from rankreg.io.dicom.objects import SERIES_NUMBER, headers_of, quietly
from rankreg.io.paths import FilePath
from rankreg.io.volume import Volume


@quietly()
def write_segmentation(path: FilePath, labels: Volume, series: FilePath) -> None:
    """A DICOM SEG whose frames refer to the series that `labels` lies on. Segments are numbered from 1."""
    highdicom = needed("highdicom", "dicom")
    if not labels.names:
        raise InputError(f"{path}: a DICOM SEG needs at least one segment, and the label map is empty")
    tissue, version = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue"), rankreg.__version__
    family = highdicom.sr.CodedConcept("123111", "DCM", "Deformable Models")
    algorithm = highdicom.AlgorithmIdentificationSequence("rankreg", family, version)
    segments = [
        highdicom.seg.SegmentDescription(number, name.replace("\\", "/")[:64], tissue, tissue, "AUTOMATIC", algorithm)
        for number, name in enumerate(labels.names.values(), 1)
    ]
    numbers = np.searchsorted([0, *labels.names], labels.array[0]).astype(np.min_scalar_type(len(segments)))
    sources = headers_of(series)
    try:
        for source in sources:
            _complete_geometry(source, float(np.linalg.norm(labels.affine[:3, 2])))
        segmentation = highdicom.seg.Segmentation(
            sources, numbers, "BINARY", segments, generate_uid(), SERIES_NUMBER, generate_uid(), 1,
            "rankreg", "rankreg", version, "0", series_description="rankreg segmentation (research only)",
            specific_character_set="ISO_IR 192",
        )  # fmt: skip
    except (AttributeError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{series}: its headers lack what a DICOM SEG must refer to") from error
    with replacing(path) as partial:
        segmentation.save_as(partial)


def _complete_geometry(header: Any, slice_mm: float) -> None:
    """highdicom wants a thickness, and wants what all frames have in common to be stated once."""
    header.SliceThickness = header.get("SliceThickness") or f"{slice_mm:.6g}"
    if "PerFrameFunctionalGroupsSequence" in header:
        shared, first = header.SharedFunctionalGroupsSequence[0], header.PerFrameFunctionalGroupsSequence[0]
        for name in ("PixelMeasuresSequence", "PlaneOrientationSequence"):
            setattr(shared, name, shared.get(name) or first.get(name))
