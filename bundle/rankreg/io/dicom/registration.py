"""DICOM's spatial and deformable registration objects. An object's own frame of reference is the fixed one.

A spatial object's matrix takes moving points to the fixed frame. A deformable one goes the other way, as fields do.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.uid import DeformableSpatialRegistrationStorage, SpatialRegistrationStorage

from rankreg.errors import InputError
from rankreg.io.dicom.frames import read_dataset
from rankreg.io.dicom.objects import decimals, headers_of, item, new_object, quietly, references, write_object
from rankreg.io.dicom.rtstruct import is_structure_set
from rankreg.io.files import field_in_ras
from rankreg.io.paths import FilePath, files_under, split_choice
from rankreg.io.volume import FLIP_LPS, Volume, check_size


@quietly()
def read_steps(path: Path) -> list[np.ndarray | Volume]:
    """The matrices and fields that take a fixed point to the moving frame, in that order."""
    try:
        dataset = read_dataset(path)
        fixed, moving = _sides(dataset, path)
        if dataset.SOPClassUID == SpatialRegistrationStorage:
            return [np.linalg.inv(_to_registered(moving)) @ (_to_registered(fixed) if fixed else np.eye(4))]
        before = _matrix_in(moving.get("PreDeformationMatrixRegistrationSequence"))
        after = _matrix_in(moving.get("PostDeformationMatrixRegistrationSequence"))
        if not moving.get("DeformableRegistrationGridSequence"):
            return [after @ before]
        field = _field(moving.DeformableRegistrationGridSequence[0], path)
    except InputError:
        raise
    except Exception as error:  # pydicom raises a dozen kinds on damaged files
        raise InputError(f"{path}: this registration is cut short or damaged ({type(error).__name__})") from None
    # A point goes to after·(before·p + d(p)), which is after·before·(p + d(p) as seen from before).
    vectors = np.einsum("ab,bzyx->azyx", np.linalg.inv(before[:3, :3]).astype(np.float32), field.array)
    return [dataclasses.replace(field, array=vectors), after @ before]


@quietly()
def frames_linked_by(path: Path) -> tuple[str, str]:
    """The fixed and the moving frame of reference of a registration object."""
    dataset = read_dataset(path)
    return str(dataset.get("FrameOfReferenceUID", "")), _frame(_sides(dataset, path)[1])


@quietly()
def frame_of_reference(source: FilePath) -> str:
    """Of a scan, a dose or a structure set."""
    path = split_choice(source)[0]
    if is_structure_set(path):
        return str(read_dataset(files_under(path)[0]).StructureSetROISequence[0].get("ReferencedFrameOfReferenceUID"))
    return str(headers_of(source)[0].FrameOfReferenceUID)


def _sides(dataset: Any, path: Path) -> tuple[Any, Any]:
    """The item of the fixed scan, which may be absent, and that of the moving one."""
    items = dataset.get("RegistrationSequence") or dataset.get("DeformableRegistrationSequence")
    if not items:
        raise InputError(f"{path}: not a DICOM registration object")
    own = [each for each in items if _frame(each) == dataset.get("FrameOfReferenceUID")]
    fixed = min(own, key=_moves) if own and len(items) > 1 else None
    others = [each for each in items if each is not fixed]
    if len(others) != 1:
        raise InputError(f"{path}: registers {len(others)} scans at once; export the one pair that is needed")
    return fixed, others[0]


def _frame(side: Any) -> str:
    return str(side.get("FrameOfReferenceUID") or side.get("SourceFrameOfReferenceUID") or "")


def _moves(side: Any) -> bool:
    if "MatrixRegistrationSequence" in side:
        return not np.allclose(_to_registered(side), np.eye(4))
    return bool(side.get("DeformableRegistrationGridSequence"))


def _to_registered(side: Any) -> np.ndarray:
    return _matrix_in(side.MatrixRegistrationSequence[0].MatrixSequence)


def _matrix_in(items: Sequence[Any] | None) -> np.ndarray:
    """In RAS. The first item acts first."""
    matrix = np.eye(4)
    for each in items or ():
        matrix = np.array(each.FrameOfReferenceTransformationMatrix, float).reshape(4, 4) @ matrix
    return FLIP_LPS @ matrix @ FLIP_LPS


def _field(grid: Any, path: Path) -> Volume:
    size = [int(side) for side in grid.GridDimensions]
    check_size(size, str(path))
    across, down = np.array(grid.ImageOrientationPatient, float).reshape(2, 3)
    affine = np.eye(4)
    affine[:3, :3] = np.column_stack([across, down, np.cross(across, down)]) * np.array(grid.GridResolution, float)
    affine[:3, 3] = np.array(grid.ImagePositionPatient, float)
    vectors = np.nan_to_num(np.frombuffer(grid.VectorGridData, "<f4"))  # NaN stands for no deformation
    return field_in_ras(Volume(np.moveaxis(vectors.reshape(*size[::-1], 3), -1, 0), FLIP_LPS @ affine), path)


@quietly()
def write_registration(path: FilePath, mapping: np.ndarray | Volume, fixed: FilePath, moving: FilePath) -> None:
    """`mapping` takes fixed points to moving ones: a matrix in RAS, or the whole map as a field in LPS."""
    scans = headers_of(fixed), headers_of(moving)
    kind = DeformableSpatialRegistrationStorage if isinstance(mapping, Volume) else SpatialRegistrationStorage
    dataset = new_object(kind, "REG", "Registration", scans[0][0], scans[0][0])
    dataset.ContentDate, dataset.ContentTime = dataset.InstanceCreationDate, dataset.InstanceCreationTime
    dataset.ContentLabel, dataset.ContentDescription = "REGISTRATION", dataset.SeriesDescription
    dataset.ContentCreatorName, dataset.Laterality = "", scans[0][0].get("Laterality", "")
    if isinstance(mapping, Volume):
        dataset.DeformableRegistrationSequence = [
            item(
                SourceFrameOfReferenceUID=scans[1][0].FrameOfReferenceUID,
                ReferencedImageSequence=references(scans[1]),
                RegistrationTypeCodeSequence=[_by_image_content()],
                DeformableRegistrationGridSequence=[_grid_item(mapping)],
            )
        ]
    else:
        matrices = np.eye(4), FLIP_LPS @ np.linalg.inv(mapping) @ FLIP_LPS
        dataset.RegistrationSequence = list(map(_matrix_item, scans, matrices))
    _list_references(dataset, scans)
    write_object(path, dataset)


def _by_image_content() -> Any:
    return item(CodeValue="125024", CodingSchemeDesignator="DCM", CodeMeaning="Image Content-based Alignment")


def _matrix_item(headers: Sequence[Any], matrix: np.ndarray) -> Any:
    is_rigid = np.allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=1e-5)
    step = item(
        FrameOfReferenceTransformationMatrixType="RIGID" if is_rigid else "AFFINE",
        FrameOfReferenceTransformationMatrix=decimals(matrix.ravel()),
    )
    return item(
        FrameOfReferenceUID=headers[0].FrameOfReferenceUID,
        ReferencedImageSequence=references(headers),
        MatrixRegistrationSequence=[item(MatrixSequence=[step], RegistrationTypeCodeSequence=[_by_image_content()])],
    )


def _grid_item(field: Volume) -> Any:
    affine, vectors = FLIP_LPS @ field.affine, field.array
    if np.linalg.det(affine) < 0:  # DICOM's third axis is the cross product of the other two
        vectors, affine[:3, 3] = vectors[:, ::-1], (affine @ [0, 0, vectors.shape[1] - 1, 1])[:3]
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    return item(
        ImagePositionPatient=decimals(affine[:3, 3]),
        ImageOrientationPatient=decimals((affine[:3, :3] / spacing).T[:2].ravel()),
        GridDimensions=list(vectors.shape[:0:-1]),
        GridResolution=spacing.tolist(),
        VectorGridData=np.moveaxis(vectors, 0, -1).astype("<f4").tobytes(),
    )


def _list_references(dataset: Any, scans: Sequence[Sequence[Any]]) -> None:
    """Every instance that the object refers to, by study and series."""
    for headers in {scan[0].SeriesInstanceUID: scan for scan in scans}.values():
        series = item(SeriesInstanceUID=headers[0].SeriesInstanceUID, ReferencedInstanceSequence=references(headers))
        if headers[0].StudyInstanceUID == dataset.StudyInstanceUID:
            dataset.ReferencedSeriesSequence = [*dataset.get("ReferencedSeriesSequence", []), series]
        else:
            study = item(StudyInstanceUID=headers[0].StudyInstanceUID, ReferencedSeriesSequence=[series])
            dataset.StudiesContainingOtherReferencedInstancesSequence = [study]
