"""Saved transforms, applied to images, label maps, series, structures and points."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from rankreg.devices import full_precision
from rankreg.errors import InputError, refuse_unused
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.joining import joined
from rankreg.geometry.stack import Stack
from rankreg.geometry.steps import NOWHERE
from rankreg.geometry.transform import Transform
from rankreg.io.files import names_dicom, read_volume, reading
from rankreg.io.paths import has_suffix, is_path, name_of, split_choice
from rankreg.io.points import POINT_SUFFIXES, Points
from rankreg.io.volume import check_size
from rankreg.workflows.apply.kinds import as_what_it_is
from rankreg.workflows.apply.per_frame import chains_of
from rankreg.workflows.apply.points import move_points
from rankreg.workflows.apply.resample import Resampling
from rankreg.workflows.apply.spaces import Spaces

if TYPE_CHECKING:
    from rankreg.geometry.structures import Structures

type Moved = Image | LabelMap | Stack | Structures | Points

_log = logging.getLogger("rankreg")


@torch.no_grad()
@full_precision()
def apply(
    transform: Any,
    source: Any,
    *,
    labels: bool = False,
    inverse: bool = False,
    reference: Any = None,
    then: Sequence[Any] = (),
    scan: Any = None,
    interpolation: str | None = None,
    fill: float | None = None,
    dtype: Any = None,
    coordinates: str | None = None,
) -> Moved:
    """Bring something from the moving image's space to the fixed image's or, with `inverse`, the other way.

    Points go where the voxels under them go, so a landmark stays on its anatomy.

    Args:
        transform: a `Transform`, or the file of one. "inverse:FILE" inverts it; "fsl:", "niftyreg:" or "greedy:" names
            the tool of a bare matrix. For a series, it may be a list or a folder with one for each frame.
        source: an image, a label map, a series, a colour or vector image, a structure set, a dose, or a point list.
        labels: it is a label map. Without this, that is told from its values.
        reference: an image whose grid the result lies on. By default that is the grid of the field.
        then: further transforms, in the order of `antsApplyTransforms -t`, such as the affine after a warp.
        scan: the image that `source` belongs to, for FSL's matrices and for points in voxels.
        interpolation: "nearest", "linear" (the default), "cubic" or "sinc".
        fill: the value outside the image; by default its own background.
        dtype: the type that the result is saved as.
        coordinates: "RAS", "LPS" or "voxels", for tables with x, y and z columns.
    """
    spaces = Spaces.of([transform, *then], inverse, reference, scan)
    resampling, name = Resampling.of(labels, interpolation, fill, dtype), name_of(source, "input")
    if isinstance(source, Points) or (is_path(source) and has_suffix(source, POINT_SUFFIXES)):
        refuse_unused(f"{name}: holds points", **vars(resampling))
        return move_points(source, spaces, coordinates)
    if coordinates is not None:
        raise InputError(f"{name}: is no table of points, so --coordinates would have no effect")
    if is_structure_set(source):
        refuse_unused(f"{name}: holds contours", interpolation=interpolation, fill=fill, dtype=dtype)
        return _move_contours(source, spaces)
    volume = None if isinstance(source, Image | LabelMap | Stack) else read_volume(source, "input", "anything")
    moving, resampling = (source, resampling) if volume is None else as_what_it_is(volume, source, resampling)
    for note in getattr(moving, "notes", ()):
        _log.warning(note)
    if spaces.is_per_frame and isinstance(moving, Stack) and moving.kind == "series":
        return _move_frames(moving, spaces, resampling)
    chain, grid = spaces.pulling(moving.grid)
    spaces.check_direction(source)
    _check_dimensions(moving, grid)
    result = resampling(moving, chain, grid)
    if volume is not None and volume.kind == "layers":
        from rankreg.geometry.structures import Structures

        return Structures.of_layers(result.frames, volume.segments)
    return result


@torch.no_grad()
@full_precision()
def compose(*transforms: Any, inverse: bool = False, reference: Any = None, scan: Any = None) -> Transform:
    """A chain as one transform, which does what `apply` does with the same arguments."""
    spaces = Spaces.of(transforms, inverse, reference, scan)
    chain = spaces.chain()
    if chain.is_linear and spaces.reference is None:
        return joined(chain.inverse() if inverse else chain, NOWHERE)
    return joined(*spaces.pulling(None, chain))


def is_structure_set(source: Any) -> bool:
    if not names_dicom(source):
        return False
    from rankreg.io.dicom import rtstruct

    return rtstruct.is_structure_set(split_choice(source)[0])


def _check_dimensions(moving: Image | LabelMap | Stack, grid: Grid) -> None:
    if grid.spans.all() and moving.grid.ndim == 2:
        raise InputError(f"{moving.name}: is 2-D, and the transform or reference is 3-D")
    if grid.ndim == 2 and moving.grid.ndim == 3:
        raise InputError(f"{moving.name}: is 3-D, and a 2-D field cannot say where in it to look")


def _move_frames(series: Stack, spaces: Spaces, resampling: Resampling) -> Stack:
    chains = chains_of(spaces.transforms, len(series.frames), spaces.inverse, spaces.ends(series.grid))
    grid, moved = spaces.reference, []
    for frame, chain in zip(series.frames, chains, strict=True):
        grid = grid or (None if spaces.inverse else chain.grid) or series.grid
        check_size(grid.shape[::-1], f"{series.name}, on the result's grid", len(series.frames))
        moved.append(resampling(frame, chain, grid))
    return series.with_frames(moved)


def _move_contours(source: Any, spaces: Spaces) -> "Structures":
    from rankreg.geometry.structures import Structures
    from rankreg.io.dicom.rtstruct import read_outlines

    path, choice = split_choice(source)
    with reading(path):
        outlines = read_outlines(path, choice)
    chain, grid = spaces.pulling(None)
    spaces.check_direction(source)
    slices = spaces.scan or grid
    result = Structures.of_outlines(outlines, chain, grid, slices.spacing_mm[slices.slice_axis], str(source))
    drawn = [moved for outline, moved in zip(outlines, result.items, strict=True) if outline.polygons]
    lost = [each.outline.name for each in drawn if each.is_empty]
    if lost and len(lost) == len(drawn):
        raise InputError(f"{source}: lies wholly outside the result; check the transform and its direction")
    if lost:
        _log.warning(f"{source}: no voxel of the result lies in {', '.join(lost)}; they are written empty")
    return result
