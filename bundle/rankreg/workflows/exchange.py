"""A registration in the forms that other software expects: ANTs' files, DICOM objects, and colour pictures."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rankreg.errors import InputError, unknown
from rankreg.geometry.image import Image
from rankreg.geometry.transform import Transform
from rankreg.io.files import dicom_files, write_volume
from rankreg.io.matrices import write_matrix
from rankreg.io.paths import PICTURE_SUFFIXES, FilePath, has_suffix
from rankreg.workflows.apply.run import apply

FORMS = {
    "ants": ("0GenericAffine.mat", "1Warp.nii.gz", "1InverseWarp.nii.gz", "Composite.h5", "InverseComposite.h5"),
    "dicom": ("registered", "registration.dcm"),
}
OUTPUTS = (*FORMS["ants"], *FORMS["dicom"], "warped.png", "warped.tif")


def check_forms(also: Sequence[str], fixed: Any, moving: Any) -> None:
    """Refuse, before any work, what could not be written for these two inputs."""
    for form in also:
        if form not in FORMS:
            raise unknown("output", form, FORMS)
    if "dicom" in also:
        from rankreg.io.dicom.derived import check_derivable

        if not isinstance(fixed, str | Path) or not isinstance(moving, str | Path):
            raise InputError("DICOM output needs both scans as DICOM files")
        dicom_files(fixed)
        check_derivable(moving)


def write_forms(folder: Path, transform: Transform, fixed: Image, moving: Image, also: Sequence[str] = ()) -> None:
    """The forms that `also` names and, if the moving image came as a picture, a picture of it in its own colours."""
    check_forms(also, fixed.name, moving.name)
    if "ants" in also:
        _write_ants(folder, transform)
    if "dicom" in also:
        from rankreg.io.dicom.derived import write_series

        warped = transform.warp(moving)
        write_series(folder / "registered", warped.grid.volume(warped.array[None]), fixed.name, moving.name)
        write_dicom_registration(folder / "registration.dcm", transform, fixed.name, moving.name)
    if has_suffix(moving.name, PICTURE_SUFFIXES) and Path(moving.name).is_file() and transform.fixed.ndim == 2:
        name = "warped.tif" if has_suffix(moving.name, (".tif", ".tiff")) else "warped.png"
        apply(transform, moving.name, interpolation="linear").save(folder / name)


def write_dicom_registration(path: FilePath, transform: Transform, fixed: FilePath, moving: FilePath) -> None:
    from rankreg.io.dicom.registration import write_registration

    write_registration(path, transform.matrix if transform.is_linear else transform.as_itk_field(), fixed, moving)


def _write_ants(folder: Path, transform: Transform) -> None:
    """As in ANTs, a point goes through the warp and then the matrix, and both warps lie on the fixed grid."""
    from rankreg.io.itk_transforms import write_steps

    matrix, warp, inverse_warp, composite, inverse_composite = (folder / name for name in FORMS["ants"])
    ndim, back = transform.fixed.ndim, Transform.linear(transform.fixed, transform.moving, transform.matrix).inverse()
    write_matrix(matrix, transform.matrix, ndim)
    if transform.is_linear:
        write_matrix(composite, transform.matrix, ndim)
        write_matrix(inverse_composite, back.matrix, ndim)
        return
    deformation = transform.deformation()
    there, home = (
        dataclasses.replace(each.as_itk_field(), whole_map=False) for each in (deformation, deformation.inverse())
    )
    write_volume(warp, there)
    write_volume(inverse_warp, home)
    write_steps(composite, [there, transform.matrix], ndim)
    write_steps(inverse_composite, [back.matrix, home], ndim)
