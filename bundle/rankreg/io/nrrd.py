"""What ITK leaves out of NRRD: the meaning of a fourth axis, which 3D Slicer needs to see a sequence or segments."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from isal import igzip

from rankreg.errors import InputError
from rankreg.io import segments
from rankreg.io.volume import Kind, Timing, Volume, tensors_refused

_TYPES = {"float32": "float", "float64": "double"}
_AXIS_KINDS = {"series": "list", "layers": "list", "vectors": "vector", "channels": "vector"}
_SPACE = "left-posterior-superior"


def header_of(path: Path) -> tuple[dict[str, str], int]:
    """The fields and the keys of a header, and the offset of what follows it."""
    header = {}
    with path.open("rb") as file:
        while line := file.readline(2**24).decode("utf-8", "replace").strip():
            key, _, value = line.partition(":")
            header[key] = value.removeprefix("=").strip()
        return header, file.tell()


def kind_in(header: Mapping[str, str], name: str) -> Kind | None:
    """What the header calls the values of a voxel; None if it does not say."""
    kinds = header.get("kinds", "").lower()
    if "Segment0_ID" in header:
        return "layers"
    if "matrix" in kinds:
        raise tensors_refused(name)
    if "color" in kinds:
        return "colour"
    return "series" if "list" in kinds or "time" in kinds else None


def check_vectors_are_lps(header: Mapping[str, str], name: str) -> None:
    frame = header.get("measurement frame", "").translate(str.maketrans("(),", "   ")).split()
    is_turned = bool(frame) and not np.allclose(np.array(frame, float), np.eye(round(len(frame) ** 0.5)).ravel())
    if is_turned or header.get("space", _SPACE).lower() not in (_SPACE, "lps"):
        raise InputError(f"{name}: its vectors are not in LPS, as ITK's are; save them so")


def timing_in(header: Mapping[str, str], frames: int) -> Timing | None:
    """Of a Slicer sequence, whose list axis may be the first or the last."""
    values = (header.get("axis 0 index values") or header.get("axis 3 index values") or "").split()
    unit = "".join(header.get("units", "").replace('"', " ").split()[:1])
    try:
        return Timing(tuple(map(float, values)), unit) if len(values) == frames else None
    except ValueError:  # a sequence may be indexed by names
        return None


def write(path: Path, volume: Volume) -> None:
    origin, spacing, direction = volume.placement_in_itk()
    array, ndim = volume.array, volume.ndim
    sizes, kinds = list(array.shape[:0:-1][:ndim]), ["domain"] * ndim
    directions = [_vector(axis) for axis in (direction * spacing).T]
    if len(array) > 1:
        sizes, directions = [len(array), *sizes], ["none", *directions]
        kinds.insert(0, _AXIS_KINDS.get(volume.kind, f"{'RGBA'[: len(array)]}-color"))
    lines = [
        "NRRD0004",
        f"type: {_TYPES.get(array.dtype.name, array.dtype.name)}",
        f"dimension: {len(sizes)}",
        f"space: {_SPACE}" if ndim == 3 else "space dimension: 2",
        f"sizes: {' '.join(map(str, sizes))}",
        f"space directions: {' '.join(directions)}",
        f"kinds: {' '.join(kinds)}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {_vector(origin)}",
    ]
    if volume.timing:
        blanks = ' ""' * ndim
        lines += [f'labels: "time"{blanks}', f'units: "{volume.timing.unit}"{blanks}', "axis 0 index type:=numeric"]
        lines.append(f"axis 0 index values:={' '.join(f'{time:.10g}' for time in volume.timing.times)}")
    if path.name.lower().endswith(".seg.nrrd"):
        lines += [f"{key}:={text}" for key, text in segments.header_of(volume).items()]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode("utf-8", "replace"))
        with igzip.open(file, "wb", compresslevel=1) as stream:
            for plane in np.moveaxis(array, 0, -1):
                stream.write(np.ascontiguousarray(plane, array.dtype.newbyteorder("<")).tobytes())


def _vector(values: np.ndarray) -> str:
    return f"({','.join(map(repr, values.tolist()))})"
