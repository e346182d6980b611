"""Images that belong together: the frames of a series, or the components of a colour or vector image."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.io.files import read_volume, write_volume
from rankreg.io.paths import FilePath, is_path, name_of
from rankreg.io.volume import MAX_VOXELS, Kind, Timing, Volume


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """`kind` is "series", "colour", "vectors" (with LPS components, as in ITK) or "channels"."""

    frames: Sequence[Any]  # images; or label maps, in a series of them
    kind: Kind = "series"
    name: str = "series"
    timing: Timing | None = None
    _whole: np.ndarray | None = dataclasses.field(default=None, repr=False)  # the array that the frames are views of

    @classmethod
    def of(cls, volume: Volume, name: str, labels: bool = False) -> "Stack":
        """The first frame carries the reader's notes."""
        frames: list[Any] = []
        for index, array in enumerate(volume.array):
            notes = () if index else volume.notes
            part = dataclasses.replace(volume, array=array[None], kind="scalar", notes=notes)
            frame = (LabelMap if labels else Image).of(part, f"{name}, volume {index}" if index else name)
            frames.append(dataclasses.replace(frame, notes=()) if index and isinstance(frame, Image) else frame)
        are_views = not labels and np.may_share_memory(frames[0].array, volume.array)
        return cls(frames, volume.kind, name, volume.timing, volume.array if are_views else None)

    @classmethod
    def read_series(cls, source: Any) -> "Stack":
        """From a 4-D image, a Slicer sequence, DICOM with several time points, or a list of images.

        The images of a list keep their own grids, and are timed by their order.
        """
        if isinstance(source, cls):
            return source
        if isinstance(source, list | tuple) and len(source) > 1:
            return cls._of_images(source)
        source = source[0] if isinstance(source, list | tuple) and source else source
        name = name_of(source, "series")
        volume = None if isinstance(source, Image) else read_volume(source, "series", "anything")
        if volume is None or volume.kind != "series":
            raise InputError(f"{name}: holds one volume, where a 4-D series, or two or more images, are needed")
        return cls.of(volume, name)

    @classmethod
    def _of_images(cls, sources: Sequence[Any]) -> "Stack":
        name, frames = str(sources[0]) if is_path(sources[0]) else "series", []
        for index, source in enumerate(sources):
            frames.append(Image.read(source, f"volume {index}"))
            if frames[0].grid.voxels * len(sources) > MAX_VOXELS:
                raise InputError(f"{name}: {len(sources)} such volumes are over the limit of {MAX_VOXELS:,} voxels")
        return cls(frames, "series", name, Timing.even(len(frames)))

    @property
    def grid(self) -> Grid:
        return self.frames[0].grid

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for frame in self.frames if isinstance(frame, Image) for note in frame.notes)

    @property
    def array(self) -> np.ndarray:
        """As it is saved: (frame, z, y, x)."""
        return np.stack([frame.array for frame in self.frames]) if self._whole is None else self._whole

    def with_frames(self, frames: Sequence[Any]) -> "Stack":
        return dataclasses.replace(self, frames=list(frames), _whole=None)

    def save(self, path: FilePath) -> None:
        """One file, with the timing. NIfTI and MetaImage hold the mean step, and NRRD each frame's own time."""
        if not all(frame.grid.matches(self.grid) for frame in self.frames):
            raise InputError(f"{path}: the frames lie on different grids, so one file cannot hold them")
        write_volume(path, self.grid.volume(self.array, kind=self.kind, timing=self.timing))
