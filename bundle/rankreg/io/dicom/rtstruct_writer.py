"""Contours as a radiotherapy structure set of a series."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import RTStructureSetStorage

from rankreg.io.dicom.frames import TO_RAS, Frame
from rankreg.io.dicom.objects import headers_of, item, new_object, quietly, references, write_object
from rankreg.io.dicom.rtstruct import Outline
from rankreg.io.dicom.series import chosen_volumes
from rankreg.io.paths import FilePath, split_choice

_A_STUDY = "1.2.840.10008.3.1.2.3.1"  # the class by which planning systems expect a study to be referred to


def slices_of(series: FilePath) -> list[Frame]:
    return chosen_volumes(*split_choice(series), "image")[0]


@quietly()
def write_structure_set(path: FilePath, outlines: Sequence[Outline], series: FilePath) -> None:
    """Each polygon must lie in a slice of `series`, and refers to it."""
    headers, frames = headers_of(series), slices_of(series)
    first, by_path = headers[0], dict(zip(dict.fromkeys(frame.path for frame in frames), headers, strict=True))
    heights = np.array([frame.position for frame in frames]) @ frames[0].normal

    def slice_at(points: np.ndarray) -> list[Any]:
        frame = frames[np.argmin(abs(heights - points[0] @ frames[0].normal))]
        [reference] = references([by_path[frame.path]])
        if "NumberOfFrames" in by_path[frame.path]:
            reference.ReferencedFrameNumber = frame.index + 1
        return [reference]

    dataset = new_object(RTStructureSetStorage, "RTSTRUCT", "Structures", first, first)
    dataset.StructureSetLabel, dataset.OperatorsName, dataset.ApprovalStatus = "rankreg", "", "UNAPPROVED"
    dataset.StructureSetDate, dataset.StructureSetTime = dataset.InstanceCreationDate, dataset.InstanceCreationTime
    images = item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=references(headers))
    study = item(
        ReferencedSOPClassUID=_A_STUDY,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[images],
    )
    dataset.ReferencedFrameOfReferenceSequence = [
        item(FrameOfReferenceUID=first.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    ]
    dataset.StructureSetROISequence, dataset.ROIContourSequence, dataset.RTROIObservationsSequence = [], [], []
    for outline in outlines:
        dataset.StructureSetROISequence.append(
            item(
                ROINumber=outline.number,
                ReferencedFrameOfReferenceUID=first.FrameOfReferenceUID,
                ROIName=outline.name.replace("\\", "/")[:64],
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        dataset.RTROIObservationsSequence.append(
            item(
                ObservationNumber=outline.number,
                ReferencedROINumber=outline.number,
                RTROIInterpretedType=outline.role,
                ROIInterpreter="",
            )
        )
        contours = [_contour(each, "CLOSED_PLANAR", ContourImageSequence=slice_at(each)) for each in outline.polygons]
        contours += [_contour(each, "POINT" if len(each) == 1 else "OPEN_NONPLANAR") for each in outline.marks]
        drawing = item(ReferencedROINumber=outline.number, ROIDisplayColor=[round(255 * c) for c in outline.colour])
        if contours:
            drawing.ContourSequence = contours
        dataset.ROIContourSequence.append(drawing)
    write_object(path, dataset)


def _contour(points: np.ndarray, kind: str, **tags: Any) -> Any:
    contour = item(ContourGeometricType=kind, NumberOfContourPoints=len(points), **tags)
    text = "\\".join(f"{number:.3f}" for number in (points * TO_RAS).ravel().tolist()).encode()
    text += b" " * (len(text) % 2)
    contour[Tag("ContourData")] = RawDataElement(Tag("ContourData"), "DS", len(text), text, 0, True, True)
    return contour
