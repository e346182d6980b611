"""What all the DICOM objects that rankreg writes have in common: whose they are, and what they refer to."""

import contextlib
import copy
import datetime
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian, MRImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

import rankreg
from rankreg.io.atomic import replacing
from rankreg.io.dicom.frames import read_dataset, save_dataset
from rankreg.io.files import dicom_files
from rankreg.io.paths import FilePath

SERIES_NUMBER = 9000
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_OF_THE_STUDY = (
    *_MAY_BE_EMPTY,
    *("StudyInstanceUID", "StudyDescription", "IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
)
_SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The DICOM libraries' warnings would quote patient tags."""
    with warnings.catch_warnings(action="ignore"):
        yield


def item(**tags: Any) -> Any:
    dataset = pydicom.Dataset()
    for name, value in tags.items():
        setattr(dataset, name, value)
    return dataset


def decimals(values: Iterable[float]) -> list[str]:
    """As DICOM's decimal strings, which have at most 16 characters."""
    return [format_number_as_ds(round(float(value), 9) + 0.0) for value in values]


def headers_of(series: FilePath) -> list[Any]:
    """Anonymisers remove tags that a derived object must repeat. Identifiers are then made from the images' own."""
    headers = [read_dataset(file, pixels=False) for file in dicom_files(series)]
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
        header.StudyID = header.StudyID[:16]  # anonymisers make it longer than DICOM allows
    return headers


def new_object(kind: str, modality: str, about: str, study: Any, place: Any) -> Any:
    """The first object of a new series, in the study of one header and the frame of reference of another."""
    now = datetime.datetime.now()
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=kind,
        SOPInstanceUID=generate_uid(),
        InstanceCreationDate=f"{now:%Y%m%d}",
        InstanceCreationTime=f"{now:%H%M%S}",
        InstanceNumber=1,
        Modality=modality,
        SeriesInstanceUID=generate_uid(),
        SeriesNumber=SERIES_NUMBER,
        SeriesDescription=f"{about} by rankreg (research only)",
        Manufacturer="rankreg",
        ManufacturerModelName="rankreg",
        DeviceSerialNumber="0",
        SoftwareVersions=rankreg.__version__,
        FrameOfReferenceUID=place.FrameOfReferenceUID,
        PositionReferenceIndicator=place.get("PositionReferenceIndicator", ""),
    )
    copy_tags(study, dataset, _OF_THE_STUDY)
    return dataset


def copy_tags(source: Any, dataset: Any, names: Iterable[str]) -> None:
    for name in names:
        if name in source:
            dataset.add(copy.deepcopy(source[name]))


def references(headers: Sequence[Any]) -> list[Any]:
    return [item(ReferencedSOPClassUID=h.SOPClassUID, ReferencedSOPInstanceUID=h.SOPInstanceUID) for h in headers]


def write_object(path: FilePath, dataset: Any) -> None:
    """Only the implicit encoding has room for a long contour."""
    dataset.remove_private_tags()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian if "PixelData" in dataset else ImplicitVRLittleEndian
    with replacing(path) as partial:
        save_dataset(dataset, Path(partial))
