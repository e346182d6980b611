"""Linear transforms as text: ITK's own, and the bare 4×4 matrices of Greedy, NiftyReg and FSL."""

import dataclasses
from pathlib import Path

import numpy as np

from rankreg.errors import InputError
from rankreg.io.atomic import write_text
from rankreg.io.files import reading
from rankreg.io.nifti_placement import stated_affine
from rankreg.io.paths import FilePath, has_suffix, path_of
from rankreg.io.volume import FLIP_LPS, Volume

TOOLS = ("greedy", "niftyreg", "fsl")
_LONGEST_MATRIX = 4096  # bytes


@dataclasses.dataclass(frozen=True)
class TransformFile:
    """What a user types for one transform: FILE, fsl:FILE, inverse:FILE, or ANTs' [FILE,1]."""

    path: Path
    tool: str | None = None
    inverted: bool = False

    @classmethod
    def parse(cls, typed: FilePath) -> "TransformFile":
        text = str(typed)
        prefix, _, rest = text.partition(":")
        if path_of(text).exists():
            return cls(path_of(text))
        if text.startswith("[") and text.replace(" ", "").endswith((",0]", ",1]")):
            name, _, flag = text[1:-1].rpartition(",")
            return cls(path_of(name.strip()), None, flag.strip() == "1")
        if prefix == "inverse":
            return dataclasses.replace(cls.parse(rest), inverted=True)
        return cls(path_of(rest), prefix.lower()) if prefix.lower() in TOOLS else cls(path_of(text))


def write_matrix(path: FilePath, matrix: np.ndarray, ndim: int) -> None:
    """As ITK's affine transform. The text form is written here, which saves every run the loading of ITK."""
    if not has_suffix(path, (".tfm", ".txt")):
        from rankreg.io.itk_transforms import write_steps

        write_steps(path, [matrix], ndim)
        return
    lps = FLIP_LPS @ matrix @ FLIP_LPS + 0.0
    parameters = [*lps[:ndim, :ndim].ravel().tolist(), *lps[:ndim, 3].tolist()]
    lines = [
        "#Insight Transform File V1.0",
        "#Transform 0",
        f"Transform: AffineTransform_double_{ndim}_{ndim}",
        f"Parameters: {' '.join(map(repr, parameters))}",
        f"FixedParameters: {' '.join('0' * ndim)}",
    ]
    write_text(path, "\n".join(lines) + "\n")


def bare_matrix(source: FilePath) -> np.ndarray | None:
    """The 16 numbers of a text file, or Greedy's 9 for a plane. None for any other file."""
    with reading(source) as path, path.open("rb") as file:
        words = file.read(_LONGEST_MATRIX).decode("utf-8-sig", "replace").split()
    try:
        numbers = np.array(words, float)
    except ValueError:
        return None
    if len(numbers) == 9:
        matrix = np.eye(4)
        matrix[np.ix_([0, 1, 3], [0, 1, 3])] = numbers.reshape(3, 3)
        return matrix
    return numbers.reshape(4, 4) if len(numbers) == 16 else None


def read_matrix(path: FilePath, tool: str, fixed: Volume | None, moving: Volume | None) -> np.ndarray:
    """Another tool's matrix, as a map from fixed to moving points in RAS. Only the volumes' headers are used."""
    matrix = bare_matrix(path)
    if matrix is None or not np.allclose(matrix[3], [0, 0, 0, 1]) or not abs(np.linalg.det(matrix)) > 1e-12:
        raise InputError(f"{path}: not a matrix of {tool}'s, which is four rows of four numbers, ending in 0 0 0 1")
    if tool == "greedy":
        return matrix
    if tool == "niftyreg":
        return np.linalg.inv(_to_stated(moving)) @ matrix @ _to_stated(fixed)
    if fixed is None or moving is None:
        raise InputError(
            f"{path}: FSL's matrices count in the voxels of their two images; give it alone, with --reference and "
            "--scan. For a chain, save it first as a .tfm with --compose"
        )
    return np.linalg.inv(_to_fsl(moving)) @ np.linalg.inv(matrix) @ _to_fsl(fixed)


def _to_stated(volume: Volume | None) -> np.ndarray:
    """From where ITK puts a point of an image to where NiftyReg does, which always prefers the sform."""
    stated = None if volume is None or volume.nifti_header is None else stated_affine(volume.nifti_header)
    return np.eye(4) if volume is None or stated is None else stated @ np.linalg.inv(volume.affine)


def _to_fsl(volume: Volume) -> np.ndarray:
    """To FSL's millimetres, which run along the voxel axes: the first backwards, if they are right-handed."""
    scaled = np.diag([*np.linalg.norm(volume.affine[:3, :3], axis=0), 1])
    has_form = volume.nifti_header is None or stated_affine(volume.nifti_header) is not None
    if has_form and np.linalg.det(_to_stated(volume) @ volume.affine) > 0:
        scaled[0] = scaled[0, 0] * np.array([-1, 0, 0, volume.array.shape[3] - 1])
    return scaled @ np.linalg.inv(volume.affine)
