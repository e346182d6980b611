"""A series through a chain in which one link has a transform for each frame, as motion correction leaves them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rankreg.errors import InputError
from rankreg.geometry.chain import Chain
from rankreg.geometry.grid import Grid
from rankreg.geometry.stored import read_chain
from rankreg.io.matrices import TransformFile
from rankreg.io.paths import is_path


def frame_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("frame_[0-9]*"), key=lambda file: (len(file.name), file.name))


def per_frame(link: Any) -> list[Any] | None:
    """The transforms of a list, or the frame_N files of a folder in order. None for one transform."""
    if isinstance(link, list | tuple):
        return list(link)
    folder = TransformFile.parse(link) if is_path(link) else None
    if folder is None or not folder.path.is_dir():
        return None
    files = frame_files(folder.path)
    if not files:
        raise InputError(f"{folder.path}: a folder, and no transform for each frame (frame_0000.tfm, ...) is in it")
    return [f"inverse:{file}" if folder.inverted else file for file in files]


def chains_of(
    links: Sequence[Any], count: int, inverse: bool, ends: tuple[Grid | None, Grid | None]
) -> Iterator[Chain]:
    """For each of `count` frames, the map from the result's points to that frame's. Shared links are read once."""

    def read(link: Any, place: int) -> Chain:
        chain = read_chain([link], ends[0] if place == 0 else None, ends[1] if place == len(links) - 1 else None)
        return chain.inverse() if inverse else chain

    each = [per_frame(link) for link in links]
    for transforms in each:
        if transforms is not None and len(transforms) != count:
            raise InputError(f"there are transforms for {len(transforms)} frames, and the series has {count}")
    shared = {place: read(link, place) for place, link in enumerate(links) if each[place] is None}
    for frame in range(count):
        parts = [shared[place] if own is None else read(own[frame], place) for place, own in enumerate(each)]
        yield Chain([step for part in (parts[::-1] if inverse else parts) for step in part.steps])
