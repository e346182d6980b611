"""Transforms from files: those of rankreg, ITK, ANTs and DICOM, and the matrices of Greedy, NiftyReg and FSL."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.geometry.chain import Chain, Step
from rankreg.geometry.grid import Grid
from rankreg.geometry.steps import BoundedField, Field, Spline, invertible
from rankreg.io.files import is_dicom, read_field, reading
from rankreg.io.matrices import TOOLS, TransformFile, bare_matrix, read_matrix
from rankreg.io.paths import MATRIX_SUFFIXES, has_suffix, is_path
from rankreg.io.volume import Volume


def read_chain(sources: Sequence[Any], fixed: Grid | None = None, moving: Grid | None = None) -> Chain:
    """Each source is a file or a `Transform`.

    The grids are those of the chain's two ends. Only the matrices of FSL and NiftyReg need them.
    """
    steps: list[Step] = []
    for place, source in enumerate(sources):
        if not is_path(source):
            if not hasattr(source, "is_planar"):
                raise InputError(f"a transform is a path or a `Transform`, not {type(source).__name__}")
            steps.append(source)
            continue
        file = TransformFile.parse(source)
        ends = fixed if place == 0 else None, moving if place == len(sources) - 1 else None
        if file.inverted:
            steps += Chain(_steps(file, *ends[::-1])).inverse().steps
        else:
            steps += _steps(file, *ends)
    return Chain(steps)


def _steps(file: TransformFile, fixed: Grid | None, moving: Grid | None) -> list[Step]:
    parts: Sequence[Any]
    with reading(file.path) as path:
        if file.tool:
            headers = [grid.volume(np.empty((0, *grid.shape))) if grid else None for grid in (fixed, moving)]
            parts = [read_matrix(path, file.tool, *headers)]
        elif path.is_file() and is_dicom(path):
            from rankreg.io.dicom import registration

            parts = registration.read_steps(path)
        elif not has_suffix(path, (*MATRIX_SUFFIXES, ".h5", ".hdf5")):
            parts = [read_field(path)]
        elif bare_matrix(path) is None:
            from rankreg.io import itk_transforms

            parts = itk_transforms.read_steps(path)
        else:
            names = ", ".join(f"{tool}:{path}" for tool in TOOLS)
            raise InputError(f"{path}: a bare matrix, which each tool means differently; name it as one of {names}")
    return [_step(part, path) for part in parts]


def _step(part: Any, name: Path) -> Step:
    if isinstance(part, np.ndarray):
        return Field(invertible(part, name))
    if not isinstance(part, Volume):
        return Spline(part.volume.array, Grid.of(part.volume), part.order)
    field = Field.of(part.array, Grid.of(part), name)
    # A field that holds the linear part too must go on beyond its grid: to stand still there would be to jump.
    return field if part.whole_map or _lies_in_a_result(name) else BoundedField(field)


def _lies_in_a_result(field: Path) -> bool:
    """The fields of version 0.3 have no mark of their own, and are known by their place."""
    if field.name in ("field.nii.gz", "inverse_field.nii.gz"):
        return field.with_name("result.json").is_file()
    return field.parent.name in ("fields", "inverse_fields") and field.parent.with_name("result.json").is_file()
