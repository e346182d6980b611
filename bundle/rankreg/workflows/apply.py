"""Saved transforms, applied to images, label maps and points."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rankreg.errors import InputError
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.stored import read_transform
from rankreg.geometry.transform import Transform
from rankreg.io.files import FilePath, has_suffix, name_of
from rankreg.io.output import check_output
from rankreg.io.points import POINT_SUFFIXES, Points
from rankreg.workflows.inputs import check_axes_suit

_ONLY_LABELS = (".seg.nrrd", ".dcm")


@torch.no_grad()
def apply(
    transform: Any,
    source: Any,
    *,
    labels: bool = False,
    inverse: bool = False,
    reference: Any = None,
    then: Sequence[Any] = (),
    coordinates: str | None = None,
) -> Image | LabelMap | Points:
    """Bring something from the moving image's space to the fixed image's or, with `inverse`, the other way.

    Points go where the voxels under them go, so a landmark stays on its anatomy.

    Args:
        transform: a `Transform`, or the file of a field or transform of rankreg, ITK or ANTs.
        source: an image, a label map (with `labels`), or a point list.
        reference: an image whose grid the result lies on. By default that is the grid of the field.
        then: further transforms, in the order of `antsApplyTransforms -t`, such as the affine after a warp.
        coordinates: "RAS" or "LPS", for tables with x, y and z columns.
    """
    is_path = isinstance(source, str | os.PathLike)
    grid = None if reference is None else Image.read(reference, "reference").grid
    if isinstance(source, Points) or (is_path and has_suffix(source, POINT_SUFFIXES)):
        points = source if isinstance(source, Points) else Points.read(source, coordinates)
        whole = read_transform(transform, *then, grid=grid)
        check_axes_suit(points, whole, name_of(source, "points"))
        moved = (whole if inverse else whole.inverse())(points.ras_mm)
        _check_reached(points.ras_mm if inverse else moved, whole, name_of(source, "points"))
        return dataclasses.replace(points, ras_mm=moved)
    is_labels = labels or isinstance(source, LabelMap) or (is_path and has_suffix(source, _ONLY_LABELS[:1]))
    volume: Any = LabelMap.read(source) if is_labels else Image.read(source)
    whole = read_transform(transform, *then, grid=volume.grid if inverse else grid)
    if grid is None and (inverse or whole.fixed.voxels == 1):
        raise InputError("this needs --reference: an image on whose grid the result should lie")
    if (grid or whole.fixed).spans.all() and volume.grid.ndim == 2:
        raise InputError(f"{volume.name}: is 2-D, and the transform or reference is 3-D")
    if (grid or whole.fixed).ndim == 2 and volume.grid.ndim == 3:
        raise InputError(f"{volume.name}: is 3-D, and a 2-D field cannot say where in it to look")
    return dataclasses.replace(whole.inverse() if inverse else whole, fixed=grid or whole.fixed).warp(volume)


def apply_to_file(
    transform: FilePath, source: FilePath, out: FilePath, *, overwrite: bool = False, **options: Any
) -> None:
    out = Path(out).expanduser()
    check_output(
        out.parent, [out.name], overwrite, [transform, source, options.get("reference"), *options.get("then", ())]
    )
    options["labels"] = options.get("labels") or has_suffix(out, _ONLY_LABELS)
    result = apply(transform, source, **options)
    result.save(out, options.get("reference")) if isinstance(result, LabelMap) else result.save(out)


def _check_reached(fixed_points: np.ndarray, transform: Transform, name: str) -> None:
    """A list that misses the field altogether is in voxels or in the other coordinate system."""
    grid = transform.fixed if transform.fixed.voxels > 1 else transform.field_grid
    offsets = abs((fixed_points - grid.centre_mm) @ grid.direction)
    if not transform.is_linear and not (offsets < 0.6 * grid.extent_mm)[:, grid.spans].all(1).any():
        raise InputError(
            f"{name}: no point lies within the field; they must be in mm, and RAS or else --coordinates LPS"
        )
