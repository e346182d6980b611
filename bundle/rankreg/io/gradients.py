"""The diffusion gradients beside a series, in FSL's .bvec and .bval files."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.io.folders import case_name
from rankreg.io.paths import is_path, path_of
from rankreg.io.tables import read_text


@dataclasses.dataclass(frozen=True)
class Gradients:
    directions: np.ndarray  # (frame, 3), in RAS
    b_values: str | None  # the text of the .bval, which motion does not change
    files: tuple[Path, ...]

    @classmethod
    def beside(cls, series: Any, frames: int, affine: np.ndarray) -> "Gradients | None":
        """Those of a series that has a .bvec of its own name. `affine` takes the series' (i, j, k) to RAS."""
        if not is_path(series):
            return None
        bvec, bval = (path_of(series).parent / f"{case_name(series)}.{suffix}" for suffix in ("bvec", "bval"))
        if not bvec.is_file():
            return None
        directions = _vectors(bvec, frames) @ _axes(affine).T
        return cls(directions, read_text(bval), (bvec, bval)) if bval.is_file() else cls(directions, None, (bvec,))

    def turned_back(self, rotations: np.ndarray) -> "Gradients":
        """As the anatomy saw them, for the rotations (frame, 3, 3) from the common space to each frame."""
        return dataclasses.replace(self, directions=np.einsum("fji,fj->fi", rotations, self.directions))

    def save(self, bvec: Path, affine: np.ndarray) -> None:
        """For a series with that affine."""
        np.savetxt(bvec, np.linalg.solve(_axes(affine), self.directions.T).round(6) + 0.0, "%.6f")
        if self.b_values is not None:
            bvec.with_suffix(".bval").write_text(self.b_values, "utf-8")


def _vectors(path: Path, frames: int) -> np.ndarray:
    """(frame, 3), from three rows or three columns."""
    rows = [line.split() for line in read_text(path).splitlines() if line.strip()]
    try:
        table = np.array(rows, np.float64)
    except ValueError:
        raise InputError(f"{path}: must hold three rows of numbers, of one length") from None
    if table.shape not in ((3, frames), (frames, 3)):
        raise InputError(f"{path}: holds {'×'.join(map(str, table.shape))} numbers, where the series needs 3×{frames}")
    return np.nan_to_num(table.T if len(table) == 3 else table)  # some converters give b = 0 no direction


def _axes(affine: np.ndarray) -> np.ndarray:
    """A .bvec counts along the voxel axes, but against the first if they are right-handed."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return axes * [-1, 1, 1] if np.linalg.det(axes) > 0 else axes
