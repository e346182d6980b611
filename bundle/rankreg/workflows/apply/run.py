"""Saved transforms, applied to images, label maps, series, structures and points."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rankreg.devices import full_precision
from rankreg.errors import InputError
from rankreg.geometry.chain import NOWHERE, BoundedField, Chain
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.stack import Stack
from rankreg.geometry.stored import read_chain
from rankreg.geometry.transform import Transform
from rankreg.io.files import names_dicom, read_volume, reading
from rankreg.io.matrices import TransformFile
from rankreg.io.paths import has_suffix, is_path, name_of, split_choice
from rankreg.io.points import POINT_SUFFIXES, Points
from rankreg.io.volume import check_size
from rankreg.workflows.apply.kinds import as_what_it_is
from rankreg.workflows.apply.per_frame import chains_of, per_frame
from rankreg.workflows.apply.resample import Resampling

if TYPE_CHECKING:
    from rankreg.geometry.structures import Structures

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
) -> "Image | LabelMap | Stack | Structures | Points":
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
    spaces = Spaces([transform, *then], inverse, grid_of(reference, "reference"), grid_of(scan, "scan"))
    resampling, name = Resampling.of(labels, interpolation, fill, dtype), name_of(source, "input")
    if isinstance(source, Points) or (is_path(source) and has_suffix(source, POINT_SUFFIXES)):
        resampling.check_unused(f"{name}: holds points")
        return _move_points(source, spaces, coordinates)
    if coordinates is not None:
        raise InputError(f"{name}: is no table of points, so --coordinates would have no effect")
    if is_structure_set(source):
        dataclasses.replace(resampling, labels=False).check_unused(f"{name}: holds contours")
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
    spaces = Spaces(transforms, inverse, grid_of(reference, "reference"), grid_of(scan, "scan"))
    chain = spaces.chain()
    if chain.is_linear and spaces.reference is None:
        return (chain.inverse() if inverse else chain).on(NOWHERE)
    chain, grid = spaces.pulling(None, chain)
    return chain.on(grid)


@dataclasses.dataclass(frozen=True)
class Spaces:
    """The transforms that lead from the result's space to the input's, or with `inverse` the other way."""

    transforms: Sequence[Any]
    inverse: bool
    reference: Grid | None  # in the result's space
    scan: Grid | None  # in the input's

    @property
    def is_per_frame(self) -> bool:
        return any(per_frame(link) is not None for link in self.transforms)

    def ends(self, own: Grid | None) -> tuple[Grid | None, Grid | None]:
        """The grids of the fixed and the moving space. `own` is the input's."""
        return (self.scan or own, self.reference) if self.inverse else (self.reference, self.scan or own)

    def chain(self, own: Grid | None = None) -> Chain:
        """As the files give it: from fixed to moving points."""
        if self.is_per_frame:
            raise InputError("there is a transform for each frame, so the input must be a series")
        return read_chain(self.transforms, *self.ends(own))

    def pulling(self, own: Grid | None, chain: Chain | None = None) -> tuple[Chain, Grid]:
        """The map from the result's points to the input's, and the result's grid."""
        chain = chain or self.chain(own)
        grid = self.reference or (None if self.inverse else chain.grid)
        if grid is None:
            raise InputError("this needs --reference: an image on whose grid the result should lie")
        return chain.inverse() if self.inverse else chain, grid

    def check_direction(self, source: Any) -> None:
        """A DICOM registration says which frames of reference it joins, so its use the wrong way round can be seen."""
        file = TransformFile.parse(self.transforms[0]) if is_path(self.transforms[0]) else None
        if len(self.transforms) > 1 or file is None or not (names_dicom(file.path) and names_dicom(source)):
            return
        from rankreg.io.dicom.registration import frame_of_reference, frames_linked_by

        onto, start = frames_linked_by(file.path)[:: -1 if self.inverse != file.inverted else 1]
        if start != onto == frame_of_reference(source):
            advice = "leave out" if self.inverse else "pass"
            raise InputError(f"{source}: lies in the frame of reference that {file.path} leads to; {advice} --inverse")


def grid_of(source: Any, role: str) -> Grid | None:
    """Of any image, series or label map."""
    if source is None or isinstance(source, Image | LabelMap | Stack):
        return None if source is None else source.grid
    volume = read_volume(source, role, "anything")
    if volume.is_rectangular:
        return Grid.of(volume)
    return Image.of(dataclasses.replace(volume, kind="scalar"), name_of(source, role)).grid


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


def _move_points(source: Any, spaces: Spaces, coordinates: str | None) -> Points:
    name, in_voxels = name_of(source, "points"), str(coordinates).lower() in ("voxels", "pixels")
    points = source if isinstance(source, Points) else Points.read(source, "RAS" if in_voxels else coordinates)
    if points.states_its_system and str(coordinates or points.system).upper() != points.system:
        raise InputError(f"{name}: says itself what its coordinates mean, so --coordinates would have no effect")
    chain = spaces.chain()
    if len(chain.steps) == 1 and isinstance(chain.steps[0], BoundedField):  # a point just outside follows the rest
        chain = Chain([chain.steps[0].transform])
    if len(points.axes) == 2 and not chain.is_planar:
        raise InputError(f"{name}: has no z column, and the transform is 3-D")
    onto = spaces.reference or (None if spaces.inverse else chain.grid)
    if in_voxels and (spaces.scan is None or onto is None):
        raise InputError(f"{name}: points in voxels need --scan, the image that they lie on, and --reference")
    start = spaces.scan.points_at(points.ras_mm[:, ::-1]) if in_voxels and spaces.scan else points.ras_mm
    moved = (chain if spaces.inverse else chain.inverse())(start)
    if chain.grid and not chain.is_linear:
        _check_reached(start if spaces.inverse else moved, chain.grid, name)
    return dataclasses.replace(points, ras_mm=onto.indices_of(moved)[:, ::-1] if in_voxels and onto else moved)


def _check_reached(fixed_points: np.ndarray, grid: Grid, name: str) -> None:
    """A list that misses the field altogether is in voxels or in the other coordinate system."""
    offsets = abs((fixed_points - grid.centre_mm) @ grid.direction)
    if not (offsets < 0.6 * grid.extent_mm)[:, grid.spans].all(1).any():
        raise InputError(f"{name}: no point lies within the field; if they are not RAS mm, say so with --coordinates")
