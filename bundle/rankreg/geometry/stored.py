"""Transforms from files: those of rankreg, ITK, ANTs and DICOM, and the matrices of Greedy, NiftyReg and FSL."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.geometry.chain import NOWHERE, BoundedField, Chain, Spline, Step, field_transform
from rankreg.geometry.chain import invertible as invertible
from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.io.files import is_dicom, read_field, reading
from rankreg.io.matrices import TOOLS, TransformFile, bare_matrix, read_matrix
from rankreg.io.paths import MATRIX_SUFFIXES, FilePath, has_suffix
from rankreg.io.volume import Volume


def read_chain(sources: Sequence[FilePath | Transform], fixed: Grid | None = None, moving: Grid | None = None) -> Chain:
    """The grids are those of the chain's two ends. Only the matrices of FSL and NiftyReg need them."""
    steps: list[Step] = []
    for place, source in enumerate(sources):
        if isinstance(source, Transform):
            steps.append(source)
            continue
        file = TransformFile.parse(source)
        ends = fixed if place == 0 else None, moving if place == len(sources) - 1 else None
        if file.inverted:
            steps += Chain(_steps(file, *ends[::-1])).inverse().steps
        else:
            steps += _steps(file, *ends)
    return Chain(steps)


def read_transform(*sources: FilePath | Transform, grid: Grid | None = None, moving: Grid | None = None) -> Transform:
    """One map from a chain of them, on the grid of its first field, or else on `grid`."""
    chain = read_chain(sources, grid, moving)
    grid = chain.grid or grid
    if grid is None and not chain.is_linear:
        raise InputError(f"{sources[0]}: has no grid of its own; make it a field with `rankreg apply --compose`")
    return chain.on(grid or NOWHERE)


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
        return Transform.linear(NOWHERE, NOWHERE, invertible(part, name))
    if not isinstance(part, Volume):
        return Spline(part.volume.array, Grid.of(part.volume), part.order)
    transform = field_transform(part.array, Grid.of(part), name)
    # A field that holds the linear part too must go on beyond its grid: to stand still there would be to jump.
    return transform if part.whole_map or _lies_in_a_result(name) else BoundedField(transform)


def _lies_in_a_result(field: Path) -> bool:
    """The fields of version 0.3 have no mark of their own, and are known by their place."""
    if field.name in ("field.nii.gz", "inverse_field.nii.gz"):
        return field.with_name("result.json").is_file()
    return field.parent.name in ("fields", "inverse_fields") and field.parent.with_name("result.json").is_file()
