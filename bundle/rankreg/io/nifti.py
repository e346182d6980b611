"""NIfTI and FreeSurfer's MGH, through nibabel. ITK's own reader turns NaN into zero and cannot read NIfTI-2."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.volumeutils import apply_read_scaling
from numpy.lib.recfunctions import structured_to_unstructured

from rankreg.errors import InputError
from rankreg.io.integrity import check_whole
from rankreg.io.nifti_placement import SCANNER, copy_forms, is_plain, placement
from rankreg.io.paths import FREESURFER_SUFFIXES, has_suffix
from rankreg.io.volume import Kind, Timing, Volume, Wanted, check_wanted, kind_of, tensors_refused

_WHOLE_MAP, _DOUBLED = b"rankreg: the whole map", b"one slice, stored twice"
_MATRIX_INTENTS, _RAS_VECTORS, _VECTORS = (1004, 1005), 1006, 1007
_CHUNK_BYTES = 2**20
_TIME_UNITS = {8: "s", 16: "ms", 24: "us", 32: "Hz", 40: "ppm", 48: "rad/s"}  # by the header's code


def read(path: Path, wanted: Wanted) -> Volume:
    if has_suffix(path, FREESURFER_SUFFIXES):
        volume = from_nibabel(nibabel.load(path, mmap=False), str(path), wanted)
        check_whole(path)
        return volume
    # isal is about twice as fast as the zlib that nibabel would use.
    with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        header = _header(file)
        volume = _volume(header, _Unread(file, header), str(path), wanted)
        file.read(1)  # a checksum is tested at the end of the stream
    return volume


class _Unread:
    """The voxels of an open file. nibabel's own proxy would hold those of a compressed file twice."""

    def __init__(self, file: Any, header: Any) -> None:
        self.file, self.header = file, header
        self.shape, self.dtype = header.get_data_shape(), header.get_data_dtype()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        content = np.empty(math.prod(self.shape) * self.dtype.itemsize, np.uint8)
        self.file.seek(self.header.get_data_offset())
        for start in range(0, len(content), _CHUNK_BYTES):
            chunk = content[start : start + _CHUNK_BYTES]
            if self.file.readinto(chunk.data) < len(chunk):
                raise EOFError("it holds fewer voxels than its header says")
        stored = content.view(self.dtype).reshape(self.shape, order="F")
        return apply_read_scaling(stored, *self.header.get_slope_inter())


def _header(file: Any) -> Any:
    """As it was written: nibabel's repairs would hide what ITK acts on."""
    start = file.read(348)
    if start[344:347] != b"n+1" and start[4:7] != b"n+2":
        raise ValueError("it has no NIfTI header")
    header: Any
    if start[4:7] == b"n+2":
        header = nibabel.Nifti2Header(start + file.read(192), check=False)
    else:
        header = nibabel.Nifti1Header(start, check=False)
    header["vox_offset"] = max(header["vox_offset"], header.single_vox_offset)
    return header


def from_nibabel(image: Any, name: str, wanted: Wanted) -> Volume:
    if isinstance(image.header, nibabel.Nifti1Header):
        if image.affine is not None and not np.allclose(image.affine, image.header.get_best_affine()):
            image.update_header()  # an image in memory whose affine was edited; saving it would do the same
        return _volume(image.header.copy(), image.dataobj, name, wanted)
    header = nibabel.Nifti2Header()
    header.set_data_shape(image.shape)
    header.set_zooms(image.header.get_zooms())
    header.set_sform(image.affine, SCANNER)
    header["pixdim"][1:4] = np.linalg.norm(image.affine[:3, :3], axis=0)
    header.set_xyzt_units("mm", "msec" if isinstance(image, nibabel.MGHImage) else "unknown")
    return dataclasses.replace(_volume(header, image.dataobj, name, wanted), nifti_header=None)


def _volume(header: Any, voxels: Any, name: str, wanted: Wanted) -> Volume:
    size, dtype = tuple(map(int, voxels.shape)), voxels.dtype
    if dtype.kind == "c":
        raise InputError(f"{name}: holds complex voxels; save their magnitude")
    if dtype.kind not in "biuf" and not dtype.names:
        raise InputError(f"{name}: its header gives no valid type of voxel")
    components = math.prod(size[3:]) * len(dtype.names or "1")
    kind = _kind(header, size, dtype, name)
    check_wanted(size[:3], components, kind, wanted, name)
    affine, notes = placement(header, name)
    array = np.asanyarray(voxels)
    if dtype.names:
        array = structured_to_unstructured(array)
    array = array.T.reshape(-1, *(*size, 1)[2::-1])
    description = header["descrip"].item()
    if kind == "vectors" and size[2] == 2 and description.endswith(_DOUBLED):
        array = array[:, :1]
    if kind == "vectors" and header["intent_code"] == _RAS_VECTORS:
        array = array * np.array([-1, -1, 1], np.float32)[: len(array), None, None, None]  # to LPS, as ITK reads it
    is_flat = len(size) == 2 or (len(size) == 5 and size[2] == 1 and (components == 2 or kind == "colour"))
    return Volume(
        array,
        affine,
        2 if is_flat else 3,
        notes,
        kind=kind,
        timing=_timing(header, components) if kind == "series" else None,
        nifti_header=header,
        whole_map=description.startswith(_WHOLE_MAP),
    )


def _kind(header: Any, size: tuple[int, ...], dtype: np.dtype, name: str) -> Kind:
    frames, components = (*size, 1, 1, 1)[3], math.prod(size[4:])
    if header["intent_code"] in _MATRIX_INTENTS:
        raise tensors_refused(name)
    if frames > 1 and (components > 1 or dtype.names):
        raise InputError(f"{name}: a series with several values a voxel; save one volume of it")
    if dtype.names:
        return "colour"
    if frames > 1:
        return "series"
    return kind_of(components, 2 if components == 2 and size[2] == 1 else 3, dtype, name)


def _timing(header: Any, frames: int) -> Timing:
    step = float(f"{header['pixdim'][4]:.7g}")
    if not 0 < step < math.inf:
        return Timing.even(frames)
    return Timing.even(frames, step, float(header["toffset"]), _TIME_UNITS.get(int(header["xyzt_units"]) & 56, ""))


def write(path: Path, volume: Volume) -> None:
    header, array = nibabel.Nifti1Header(), volume.array
    descriptions = [_WHOLE_MAP] * volume.whole_map
    if volume.kind == "vectors" and array.shape[:2] == (3, 1):  # ITK would read one slice of vectors as 2-D
        array = array.repeat(2, 1)
        descriptions.append(_DOUBLED)
    if volume.kind == "colour" and array.dtype == np.uint8:
        fields = [(letter, "u1") for letter in "RGBA"[: len(array)]]
        array = np.ascontiguousarray(np.moveaxis(array, 0, -1)).view(fields)[None, ..., 0]
    components, *sides = array.shape
    header["descrip"] = b"; ".join(descriptions)
    header.set_data_dtype(array.dtype)
    if components == 1:
        header.set_data_shape(sides[::-1][: volume.ndim])
    elif volume.kind in ("series", "layers"):
        header.set_data_shape((*sides[::-1], components))
    else:
        header.set_data_shape((*sides[::-1], 1, components))
        header["intent_code"] = _VECTORS
    _place(header, volume)
    header.set_slope_inter(1, 0)
    with igzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        header.write_to(file)
        planes = array.reshape(-1, *sides[1:])
        step = _CHUNK_BYTES // planes[0].nbytes + 1  # few calls, and a bound on the compressor's buffer
        for first in range(0, len(planes), step):
            file.write(np.ascontiguousarray(planes[first : first + step]).view(np.uint8).data)


def _place(header: Any, volume: Volume) -> None:
    source = volume.nifti_header
    if source is None or (volume.kind == "vectors" and is_plain(source, volume.affine)):
        header.set_qform(volume.affine, SCANNER)
        header.set_sform(volume.affine, SCANNER)
        header.set_xyzt_units("mm")
    else:
        copy_forms(source, header)
    if volume.timing:
        header["pixdim"][4], header["toffset"] = volume.timing.step, volume.timing.times[0]
        header["xyzt_units"] += {unit: code for code, unit in _TIME_UNITS.items()}.get(volume.timing.unit, 0)
