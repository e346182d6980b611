"""Checks that the libraries skip: they read a damaged NRRD, MetaImage or MGZ, or a cut-off JPEG, without an error."""

import zlib
from pathlib import Path

import PIL.Image

from rankreg.io import metaimage, nrrd
from rankreg.io.paths import has_suffix

_CHUNK = 2**16


def check_whole(path: Path) -> None:
    """Raises the error of the decompressor, if the voxels fail their checksum or end too soon."""
    if has_suffix(path, (".jpg", ".jpeg")):
        with PIL.Image.open(path) as picture:
            picture.draft("L", (1, 1))  # decodes every block, at an eighth of the size
            picture.load()
    elif has_suffix(path, (".mgz",)):
        _check_stream(path, None, 0)
    elif has_suffix(path, (".nrrd", ".nhdr")):
        header, offset = nrrd.header_of(path)
        if header.get("encoding", "").lower() in ("gzip", "gz"):
            _check_stream(path, header.get("data file", header.get("datafile")), offset)
    elif has_suffix(path, (".mha", ".mhd")):
        header, offset = metaimage.header_of(path)
        if header.get("CompressedData", "").lower() == "true":
            data_file = header["ElementDataFile"]
            _check_stream(path, None if data_file.upper() == "LOCAL" else data_file, offset)


def _check_stream(path: Path, data_file: str | None, offset: int) -> None:
    if data_file is not None:
        path, offset = path.parent / data_file, 0
        if not path.is_file():  # a pattern for many files
            return
    stream = zlib.decompressobj(wbits=47)  # zlib's framing, or gzip's
    with path.open("rb") as file:
        file.seek(offset)
        while not stream.eof and (chunk := file.read(_CHUNK)):
            stream.decompress(chunk)
    if not stream.eof:
        raise EOFError("its compressed voxels end too soon")
