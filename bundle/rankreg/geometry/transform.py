"""A map from points of the fixed image to points of the moving image."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.inversion import fitted_to_round_trip, invert, needs_fitting
from rankreg.geometry.resampling import Lookup
from rankreg.geometry.steps import NOWHERE, Field
from rankreg.io.files import field_in_lps, write_volume
from rankreg.io.matrices import write_matrix
from rankreg.io.paths import MATRIX_SUFFIXES, FilePath, has_suffix
from rankreg.io.volume import Volume
from rankreg.ops.dispatch import output
from rankreg.ops.fields import turned
from rankreg.ops.sampling import positions, sample


def as_batch(matrix: np.ndarray, like: Tensor) -> Tensor:
    """One or more 4×4 matrices, as `sample` takes them."""
    return torch.from_numpy(matrix.reshape(-1, 4, 4).astype(np.float32)).to(like.device)


def translation(offset: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


@dataclasses.dataclass(frozen=True, eq=False)
class Transform:
    """p ↦ matrix (p + u(p)), in RAS millimetres, from the space of `fixed` to that of `moving`.

    `field` holds u as (1, 3, z, y, x), in the voxels of `field_grid`; beyond that grid it repeats its border.
    """

    fixed: Grid
    moving: Grid
    matrix: np.ndarray
    field: Tensor
    field_grid: Grid
    inverse_of: "Transform | None" = dataclasses.field(default=None, repr=False)

    @classmethod
    def linear(cls, fixed: Grid, moving: Grid, matrix: np.ndarray | None = None) -> "Transform":
        """A transform with no deformation; the identity if there is no matrix."""
        grid = Grid((1, 1, 1), fixed.affine)
        return cls(fixed, moving, np.eye(4) if matrix is None else matrix, torch.zeros(1, 3, 1, 1, 1), grid)

    @classmethod
    def of(cls, field: Field) -> "Transform":
        """On the field's own grid, and in its memory."""
        return cls(field.grid, NOWHERE, field.matrix, torch.from_numpy(field.vectors)[None], field.grid)

    def to(self, device: torch.device | str) -> "Transform":
        return dataclasses.replace(self, field=self.field.to(device))

    @property
    def is_linear(self) -> bool:
        return self.field_grid.voxels == 1

    @property
    def is_planar(self) -> bool:
        """Whether this is a map of 2-D images, for which points need no z."""
        if self.inverse_of:
            return self.inverse_of.is_planar
        return self._of_points.is_planar if self.is_linear else self.fixed.ndim == 2

    def __call__(self, points_mm: np.ndarray) -> np.ndarray:
        """Where points (n, 3) of the fixed image lie in the moving image."""
        points = np.asarray(points_mm, np.float64).reshape(-1, 3)
        if self.inverse_of:  # an inverse's own field is only good at its nodes
            return self.inverse_of._of_points.preimages(points)
        return self._of_points(points)

    @property
    def _of_points(self) -> Field:
        return Field(self.matrix, self.field[0].contiguous().numpy(force=True), self.field_grid)

    def field_on(self, grid: Grid) -> Tensor:
        """u at the voxels of another grid, in that grid's voxels."""
        if self.is_linear:
            return self.field.new_zeros(1, 3, *grid.shape)
        return self._vectors_on(grid, grid.inverse @ self.field_grid.affine)

    def dense(self) -> "Transform":
        """The same map at the fixed voxels, with a node on each. Several uses then share one interpolation."""
        if self.is_linear:
            return self
        return dataclasses.replace(self, field=self.field_on(self.fixed), field_grid=self.fixed)

    def displacement_mm(self) -> Tensor:
        """Moving point minus fixed point at each fixed voxel, as RAS components (3, z, y, x)."""
        linear_part = (self.matrix - np.eye(4)) @ self.fixed.affine
        offsets = self._vectors_on(self.fixed, self.matrix @ self.field_grid.affine, linear_part)[0]
        forward = self.inverse_of
        is_coarse = forward and self.fixed.spacing_mm.max() > 0.45 * forward.field_grid.spacing_mm.max()
        if forward and is_coarse and needs_fitting(offsets, self.fixed, forward, forward.fixed):
            return fitted_to_round_trip(offsets, self.fixed, forward.displacement_mm(), forward.fixed)
        return offsets

    def _vectors_on(self, grid: Grid, matrix: np.ndarray, ramp: np.ndarray | None = None) -> Tensor:
        """A new field: u at the voxels of `grid`, `turned`."""
        if grid is self.field_grid:
            return turned(self.field, matrix, ramp)
        if self.is_linear:
            return turned(output((1, 3, *grid.shape)).to(self.field).zero_(), matrix, ramp, reuse=True)
        to_field = as_batch(self.field_grid.inverse @ grid.affine, self.field)
        return turned(sample(self.field, None, to_field, grid.shape), matrix, ramp, reuse=True)

    def lookup(self, source: Grid, target: Grid, like: Tensor) -> Lookup:
        """Where the voxels of `target` lie among those of `source`, on the device of `like`."""
        matrix = as_batch(source.inverse @ self.matrix @ target.affine, like)
        if self.is_linear:
            return Lookup(None, matrix, target.shape)
        field = self.field if target is self.field_grid else self.field_on(target)
        return Lookup(field.to(like.device), matrix, target.shape)

    def resample(self, volume: Tensor, source: Grid, target: Grid, nearest: bool = False) -> Tensor:
        """Sample a volume on `source` at the mapped voxels of `target`. A last channel marks the inside."""
        return sample(volume, *self.lookup(source, target, volume), nearest=nearest, coverage=True)

    def resample_shares(self, labels: LabelMap, ids: np.ndarray, target: Grid) -> Tensor:
        """As `resample`, for the share of each of `ids` in each voxel. Memory follows `target`, not the label map."""
        matrix = as_batch(labels.grid.inverse @ self.matrix @ target.affine, self.field)
        field = self.field_on(target)
        box = labels.grid.box(
            *(end.cpu().numpy() for end in positions(field, matrix, target.shape, field)[0].flatten(1).aminmax(dim=1))
        )
        matrix = as_batch(labels.grid.cropped(box).inverse @ self.matrix @ target.affine, field)
        return sample(labels.one_hot(ids, box).to(field), field, matrix, coverage=True)

    def warp[Warpable: (Image, LabelMap)](
        self, moving: Warpable, interpolation: str | None = None, fill: float | None = None
    ) -> Warpable:
        """An image or label map of the moving space, on the fixed grid. What lies outside it is its background.

        An image's `interpolation` is "linear", unless it is given as "nearest", "cubic" or "sinc".
        """
        if isinstance(moving, LabelMap):
            classes = self.lookup(moving.grid, self.fixed, moving.classes).classes(moving.classes)
            return dataclasses.replace(moving, classes=classes, grid=self.fixed)
        lookup = self.lookup(moving.grid, self.fixed, moving.values)
        values = lookup.values(moving.values, interpolation or "linear", fill)
        return dataclasses.replace(moving, values=values, grid=self.fixed)

    def inverse(self) -> "Transform":
        """The map from the moving image back to the fixed one."""
        if self.inverse_of:
            return dataclasses.replace(self.inverse_of, fixed=self.moving, moving=self.fixed)
        matrix = np.linalg.inv(self.matrix)
        if self.is_linear:
            return Transform.linear(self.moving, self.fixed, matrix).to(self.field.device)
        field, grid = invert(self.field, self.field_grid, self.fixed.voxels)
        return Transform(self.moving, self.fixed, matrix, field, Grid(grid.shape, self.matrix @ grid.affine), self)

    def then(self, other: "Transform") -> "Transform":
        """The map that takes a point through this transform and then through `other`."""
        matrix = other.matrix @ self.matrix
        if other.is_linear:
            return Transform(self.fixed, other.moving, matrix, self.field, self.field_grid)
        # Seen from before this matrix, the other field lies on another grid, in whose voxels its vectors are the same.
        nodes = Grid(other.field_grid.shape, np.linalg.inv(self.matrix) @ other.field_grid.affine)
        later = Transform(self.fixed, other.moving, matrix, other.field, nodes)
        if self.is_linear:
            return later
        grid = self.fixed if self.fixed.voxels > 1 else self.field_grid
        to_nodes, field = nodes.inverse @ grid.affine, self.field_on(grid)
        field += sample(turned(other.field, np.linalg.inv(to_nodes)), field, as_batch(to_nodes, field))
        return dataclasses.replace(later, field=field, field_grid=grid)

    def deformation(self) -> "Transform":
        """p ↦ p + u(p): all but the matrix, within the fixed space."""
        return Transform(self.fixed, self.fixed, np.eye(4), self.field, self.field_grid)

    def as_itk_field(self) -> Volume:
        return field_in_lps(self.fixed.volume(self.displacement_mm().cpu().numpy(), whole_map=True))

    def save(self, path: FilePath) -> None:
        """Write the whole map as a field on the fixed grid, as `.h5`, or if linear as `.tfm`, `.mat` or `.txt`."""
        if self.is_linear and has_suffix(path, (*MATRIX_SUFFIXES, ".h5")):
            write_matrix(path, self.matrix, self.fixed.ndim)
        elif has_suffix(path, (".h5",)):
            from rankreg.io.itk_transforms import write_steps

            write_steps(path, [self.deformation().as_itk_field(), self.matrix], self.fixed.ndim)
        elif has_suffix(path, MATRIX_SUFFIXES):
            raise InputError(f"{path}: this transform is not linear; save it as .nii.gz")
        else:
            write_volume(path, self.as_itk_field())
