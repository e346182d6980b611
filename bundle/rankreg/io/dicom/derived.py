"""A scan or a dose, resampled into the frame of reference of another series.

Each object is built afresh from a list of the tags that resampling leaves true, so no overlay, icon, window,
real-world mapping or slice index of the original can go stale in it.
"""

import copy
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.uid import (
    CTImageStorage,
    MRImageStorage,
    PositronEmissionTomographyImageStorage,
    RTDoseStorage,
    generate_uid,
)

from rankreg.errors import InputError
from rankreg.io.dicom.objects import (
    SERIES_NUMBER,
    copy_tags,
    decimals,
    headers_of,
    new_object,
    quietly,
    references,
    write_object,
)
from rankreg.io.paths import FilePath
from rankreg.io.volume import FLIP_LPS, Volume

_CLASSES = {"CT": CTImageStorage, "MR": MRImageStorage, "PT": PositronEmissionTomographyImageStorage}
_IMAGE_TYPES = {"CT": "DERIVED SECONDARY AXIAL", "MR": "DERIVED SECONDARY MPR", "PT": "DERIVED PRIMARY"}
_OF_ANY_SCAN = (
    *("SeriesDate", "SeriesTime", "AcquisitionDate", "AcquisitionTime", "Laterality"),
    *("ProtocolName", "ContrastBolusAgent", "LossyImageCompression", "LossyImageCompressionRatio"),
)
# For each modality: the tags that must be there, even if empty, and those that are kept if they are.
_REQUIRED = {
    "CT": ("KVP", "AcquisitionNumber", "PatientPosition"),
    "MR": ("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength", "PatientPosition"),
    "PT": (
        *("CorrectedImage", "CollimatorType", "AcquisitionDate", "AcquisitionTime", "ActualFrameDuration"),
        *("RadiopharmaceuticalInformationSequence", "PatientOrientationCodeSequence"),
        "PatientGantryRelationshipCodeSequence",
    ),
}
_KEPT = {
    "CT": ("RescaleType", "ConvolutionKernel"),
    "MR": ("ScanningSequence", "SequenceVariant", "FlipAngle", "MagneticFieldStrength"),
    "PT": ("Units", "SUVType", "CountsSource", "DecayCorrection", "DecayFactor", "FrameReferenceTime"),
}
_OF_A_DOSE = (
    *("DoseUnits", "DoseType", "DoseSummationType", "TissueHeterogeneityCorrection"),
    *("ReferencedRTPlanSequence", "ReferencedTreatmentRecordSequence"),
)


def check_derivable(source: FilePath) -> None:
    with quietly():
        first = headers_of(source)[0]
    if first.get("Modality") not in _CLASSES or int(first.get("NumberOfFrames") or 1) > 1:
        raise InputError(f"{source}: a registered series can be made only of CT, MR or PET in single-frame files")


@quietly()
def write_series(folder: Path, volume: Volume, onto: FilePath, source: FilePath) -> None:
    """The resampled values of the series `source`, as a new series of its study in the frame of reference of `onto`."""
    check_derivable(source)
    originals, values = headers_of(source), volume.array[0]
    modality = originals[0].Modality
    common = new_object(_CLASSES[modality], modality, "Registered", originals[0], headers_of(onto)[0])
    for name in ("Laterality", *_REQUIRED[modality]):
        setattr(common, name, None)
    copy_tags(originals[0], common, (*_OF_ANY_SCAN, *_REQUIRED[modality], *_KEPT[modality]))
    if "IR" in common.get("ScanningSequence", ()):
        common.InversionTime = originals[0].get("InversionTime")
    common.SeriesNumber, common.DerivationDescription = SERIES_NUMBER + 1, common.SeriesDescription
    common.ImageType = _IMAGE_TYPES[modality].split()
    describe_planes(common, volume)
    stored, slope = _in_16_bits(values, common, is_whole=all(map(_has_whole_values, originals)))
    if slope != 1 or modality != "MR":
        common.RescaleSlope, common.RescaleIntercept = f"{slope:.8g}", 0
    if modality == "PT":
        common.SeriesType, common.NumberOfSlices = ["STATIC", "IMAGE"], len(values)
    sources = references(originals)
    for index, plane in enumerate(stored):
        image = copy.deepcopy(common)
        image.SOPInstanceUID, image.InstanceNumber, image.SourceImageSequence = generate_uid(), index + 1, sources
        image.ImagePositionPatient = decimals((FLIP_LPS @ volume.affine @ [0, 0, index, 1])[:3])
        if modality == "PT":
            image.ImageIndex = index + 1
        image.add_new("PixelData", "OW", plane.tobytes())
        write_object(folder / f"{index + 1:04d}.dcm", image)


def _has_whole_values(header: Any) -> bool:
    return all(float(header.get(name) or 0) % 1 == 0 for name in ("RescaleSlope", "RescaleIntercept"))


def _in_16_bits(values: np.ndarray, image: Any, is_whole: bool = False) -> tuple[np.ndarray, float]:
    """The numbers to store, and their slope. Whole units, such as Hounsfield's, stay: some systems ignore a slope."""
    dtype = np.dtype("<i2" if values.min() < 0 else "<u2")
    finest = max(float(abs(values).max()), 1e-30) / (np.iinfo(dtype).max - 1)
    slope = 1.0 if is_whole and finest <= 1 else float(f"{finest:.8g}")
    image.BitsAllocated, image.BitsStored, image.HighBit = 16, 16, 15
    image.PixelRepresentation = int(dtype.kind == "i")
    return np.round(values / slope).astype(dtype), slope


@quietly()
def write_dose(path: FilePath, volume: Volume, onto: FilePath, source: FilePath) -> None:
    """The resampled values of the RTDOSE `source`, in the study of `onto`. Its histograms no longer hold, and go."""
    original, place = headers_of(source)[0], headers_of(onto)[0]
    if original.get("Modality") != "RTDOSE":
        raise InputError(f"{path}: one DICOM file takes a dose or labels; for a scan, pass --dicom series and a folder")
    dose = new_object(RTDoseStorage, "RTDOSE", "Dose registered", place, place)
    copy_tags(original, dose, _OF_A_DOSE)
    for plan in dose.get("ReferencedRTPlanSequence") or ():  # some programs leave this required tag empty
        plan.ReferencedSOPInstanceUID = plan.get("ReferencedSOPInstanceUID") or generate_uid()
    describe_planes(dose, volume)
    affine, is_signed = FLIP_LPS @ volume.affine, original.get("DoseType") == "ERROR"
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    step_mm = affine[:3, 2] @ normal / np.linalg.norm(normal)
    values = volume.array[0] if is_signed else volume.array[0].clip(min=0)  # a sharp kernel overshoots
    if step_mm < 0:  # most systems want the frames to rise
        values, affine[:3, 3] = values[::-1], (affine @ [0, 0, len(values) - 1, 1])[:3]
    dose.OperatorsName, dose.DoseComment = "", "Resampled, not recalculated"
    dose.ImagePositionPatient, dose.NumberOfFrames = decimals(affine[:3, 3]), len(values)
    dose.GridFrameOffsetVector = decimals(abs(step_mm) * np.arange(len(values)))
    stored, scaling = _in_16_bits(values, dose)
    dose.FrameIncrementPointer, dose.DoseGridScaling = dose["GridFrameOffsetVector"].tag, f"{scaling:.8g}"
    dose.add_new("PixelData", "OW", stored.tobytes())
    write_object(path, dose)


def describe_planes(dataset: Any, volume: Volume) -> None:
    if not np.isfinite(volume.array).all():
        raise InputError("DICOM cannot hold NaN; give --fill a number, or write NIfTI")
    axes = (FLIP_LPS @ volume.affine)[:3, :3]
    spacing = np.linalg.norm(axes, axis=0)
    dataset.ImageOrientationPatient = decimals((axes / spacing).T[:2].ravel())
    dataset.PixelSpacing, dataset.SliceThickness = decimals(spacing[1::-1]), decimals(spacing)[2]
    dataset.Rows, dataset.Columns = volume.array.shape[2:]
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
