"""MetaImage's header, and its writing: ITK's own writer does not always notice a full disk."""

from pathlib import Path

import numpy as np
from isal import isal_zlib

from rankreg.io.volume import Volume

_TYPES = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT", "f8": "DOUBLE"}


def header_of(path: Path) -> tuple[dict[str, str], int]:
    """The fields of a header, and the offset of what follows it."""
    header: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in header and (line := file.readline(2**24)):
            key, _, value = line.decode("utf-8", "replace").partition("=")
            header[key.strip()] = value.strip()
        return header, file.tell()


def write(path: Path, volume: Volume) -> None:
    origin, spacing, direction = volume.placement_in_itk()
    array, sizes, channels = volume.array, volume.array.shape[:0:-1][: volume.ndim], len(volume.array)
    if volume.timing:
        origin, spacing = np.append(origin, volume.timing.times[0]), np.append(spacing, volume.timing.step or 1)
        direction = np.pad(direction, (0, 1))
        direction[-1, -1] = 1
        sizes, channels = (*sizes, channels), 1
    else:
        array = np.moveaxis(array, 0, -1)
    voxels = isal_zlib.compress(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data, 1)
    kind = array.dtype.str[1:]
    fields = {
        "ObjectType": "Image",
        "NDims": len(sizes),
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": len(voxels),
        "TransformMatrix": " ".join(map(repr, direction.T.ravel().tolist())),
        "Offset": " ".join(map(repr, origin.tolist())),
        "ElementSpacing": " ".join(map(repr, spacing.tolist())),
        "DimSize": " ".join(map(str, sizes)),
        "ElementNumberOfChannels": channels,
        "ElementType": f"MET_U{_TYPES[f'i{kind[1]}']}" if kind[0] == "u" else f"MET_{_TYPES[kind]}",
        "ElementDataFile": "LOCAL",
    }
    with path.open("wb") as file:
        file.write("".join(f"{key} = {value}\n" for key, value in fields.items()).encode())
        file.write(voxels)
