"""DICOM files of a made-up patient, for the demo."""

from pathlib import Path

import numpy as np
from pydicom.uid import CTImageStorage, MRImageStorage, RTDoseStorage, RTPlanStorage, generate_uid

from rankreg.io.dicom.derived import describe_planes
from rankreg.io.dicom.objects import decimals, headers_of, item, new_object, write_object
from rankreg.io.volume import FLIP_LPS, Volume

_SIXTEEN_BITS = {"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15}
_DOSE_STEP_GRAY = 0.001


def write_generated_series(folder: Path, volume: Volume, modality: str) -> None:
    """Whole numbers as a "CT" or "MR" series, with a study and a frame of reference of its own."""
    study = item(PatientName="Generated^Head", PatientID="DEMO", StudyInstanceUID=generate_uid())
    kind = CTImageStorage if modality == "CT" else MRImageStorage
    image = new_object(kind, modality, "Generated", study, item(FrameOfReferenceUID=generate_uid()))
    image.update(item(SeriesNumber=1, PixelRepresentation=1, **_SIXTEEN_BITS))
    describe_planes(image, volume)
    for index, plane in enumerate(volume.array[0].astype("<i2")):
        image.SOPInstanceUID, image.InstanceNumber = generate_uid(), index + 1
        image.ImagePositionPatient = decimals((FLIP_LPS @ volume.affine @ [0, 0, index, 1])[:3])
        image.add_new("PixelData", "OW", plane.tobytes())
        write_object(folder / f"{index + 1:04d}.dcm", image)


def write_generated_dose(path: Path, volume: Volume, series: Path) -> None:
    """Up to 65 gray, on axial slices that rise, in the frame of reference of a series."""
    header, gray = headers_of(series)[0], volume.array[0]
    dose = new_object(RTDoseStorage, "RTDOSE", "Generated", header, header)
    dose.update(item(DoseUnits="GY", DoseType="PHYSICAL", DoseSummationType="PLAN", DoseGridScaling=_DOSE_STEP_GRAY))
    dose.update(item(NumberOfFrames=len(gray), PixelRepresentation=0, **_SIXTEEN_BITS))
    dose.ReferencedRTPlanSequence = [item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID=generate_uid())]
    describe_planes(dose, volume)
    dose.ImagePositionPatient = decimals((FLIP_LPS @ volume.affine)[:3, 3])
    dose.GridFrameOffsetVector = decimals(volume.affine[2, 2] * np.arange(len(gray)))
    dose.FrameIncrementPointer = dose["GridFrameOffsetVector"].tag
    dose.add_new("PixelData", "OW", np.round(gray / _DOSE_STEP_GRAY).astype("<u2").tobytes())
    write_object(path, dose)
