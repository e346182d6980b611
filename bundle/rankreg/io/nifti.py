"""NIfTI, through nibabel, placed in the world as ITK places it.

ITK's own reader turns NaN into zero and cannot read NIfTI-2. Its placement is kept all the same, so that a saved field
lies where ITK and ANTs find the image.
"""

import dataclasses
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from rankreg.errors import InputError
from rankreg.io.volume import Volume, check_axes, check_size

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's unit code: metres, microns
_DOUBLED = b"one slice, stored twice"
_SCANNER, _RAS_VECTORS = 1, 1006


def from_nibabel(image: Any, name: str, vectors: bool = False) -> Volume:
    size = image.shape
    if image.get_data_dtype().kind not in "biuf":
        raise InputError(f"{name}: holds colour or complex voxels, where one value a voxel is needed")
    if vectors and (len(size) != 5 or size[3] != 1 or size[4] not in (2, 3)):
        raise InputError(f"{name}: not a displacement field, which has the shape (X, Y, Z, 1, 3)")
    if not vectors and len(size) == 5 and size[3] == 1 and size[4] > 1:
        raise InputError(f"{name}: holds {size[4]} values a voxel, as a displacement field does, where one is needed")
    check_size(tuple(map(int, size[:3] if vectors else size)), name)
    affine, notes = _placement(image, name)
    array = np.asanyarray(image.dataobj).T.reshape(-1, *(*size, 1)[2::-1])
    if vectors and size[2] == 2 and image.header["descrip"] == _DOUBLED:
        array = array[:, :1]
    if vectors and image.header["intent_code"] == _RAS_VECTORS:
        array = array * np.array([-1, -1, 1], np.float32)[: len(array), None, None, None]  # to LPS, as ITK reads it
    return Volume(array, affine, size[4] if vectors else min(len(size), 3), notes)


def _placement(image: Any, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    header = image.header
    if not isinstance(header, nibabel.Nifti1Header):
        return np.array(image.affine), ()
    if image.affine is not None and not np.allclose(image.affine, header.get_best_affine()):
        image.update_header()  # an image in memory whose affine was edited; saving it would do the same
    spacing = np.array([abs(float(step)) or 1.0 for step in header["pixdim"][1:4]])
    (sform, sform_code), (qform, qform_code) = header.get_sform(coded=True), header.get_qform(coded=True)
    notes = []
    if sform_code:
        check_axes(sform[:3, :3], name)  # even if the qform is used: it cannot hold a shear
        lengths = np.linalg.norm(sform[:3, :3], axis=0)
        if not np.allclose(lengths[: image.ndim], spacing[: image.ndim], rtol=1e-3):
            notes.append(f"{name}: the sform's voxel size differs from pixdim; pixdim is used, as in ITK")
        sform[:3, :3] *= spacing / lengths
    affine = sform if sform_code == _SCANNER or not qform_code else qform
    if sform_code and qform_code and not np.allclose(sform, qform, atol=1e-2 * spacing.min()):
        notes.append(f"{name}: qform and sform disagree; the {'s' if affine is sform else 'q'}form is used, as in ITK")
    if affine is None:
        affine = np.diag([-spacing[0], -spacing[1], spacing[2], 1])
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    return affine, tuple(notes)


def read(path: Path, vectors: bool = False) -> Volume:
    image: Any = nibabel.load(path, mmap=False)
    if path.suffix.lower() != ".gz" or not isinstance(image, nibabel.Nifti1Image):
        return from_nibabel(image, str(path), vectors)
    with igzip.open(path) as file:  # about twice as fast as the zlib that nibabel would use
        return from_nibabel(type(image).from_stream(file), str(path), vectors)


def series(source: Any, name: str) -> list[Volume]:
    """The volumes of a 4-D image; none for any other."""
    image: Any = nibabel.load(source, mmap=False) if isinstance(source, Path) else source
    if len(image.shape) != 4 or image.get_data_dtype().kind not in "biuf":
        return []
    check_size(image.shape[:3], name, image.shape[3])
    affine, notes = _placement(image, name)
    return [Volume(array[None], affine, 3, notes) for array in np.asanyarray(image.dataobj).T]


def write(path: Path, volume: Volume) -> None:
    header = nibabel.Nifti1Header()
    if volume.array.shape[:2] == (3, 1):  # ITK would read one slice of vectors as 2-D, and could not apply it
        volume, header["descrip"] = dataclasses.replace(volume, array=volume.array.repeat(2, 1)), _DOUBLED
    components, *sides = volume.array.shape
    header.set_data_dtype(volume.array.dtype)
    header.set_data_shape((*sides[::-1], 1, components) if components > 1 else sides[::-1][: volume.ndim])
    if components > 1:
        header.set_intent("vector")
    header.set_qform(volume.affine, _SCANNER)
    header.set_sform(volume.affine, _SCANNER)
    header.set_xyzt_units("mm")
    header.set_slope_inter(1, 0)
    with igzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        header.write_to(file)
        for plane in volume.array.reshape(-1, *sides[1:]):  # by planes, to bound the compressor's buffer
            file.write(np.ascontiguousarray(plane).data.cast("B"))
