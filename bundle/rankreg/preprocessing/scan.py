"""An image made ready for registration."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.geometry.grid import Box, Grid
from rankreg.geometry.image import Image
from rankreg.geometry.intensity import useful_range
from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.ops.cubic import spline_coefficients
from rankreg.preprocessing.background import with_dark_zeros, with_quiet_air
from rankreg.preprocessing.bias_field import bias_corrected
from rankreg.preprocessing.foreground import blank_of, foreground_of, without_padding
from rankreg.preprocessing.noise import noise_sigma
from rankreg.preprocessing.normalisation import equalised, normalised

_FEWEST_VOXELS = 8  # along an axis of a pyramid level; with fewer, thin stacks collapse
_BELOW_ZERO = 0.15  # of the range; noise alone takes a magnitude image less far
_AIR_HU, _FAT_HU = -1100, -50
_NEARLY = 0.85  # of an axis's voxels
_UNCOUNTED = 1e-3  # the weight of a voxel that is left out, where there are no others
_SLICE_SPLIT = 2.0  # a level is at most this much finer than the slices

# Slices that are thicker than a level's voxels are split, and the parts "blended" with their neighbours or "repeated";
# or they are kept "whole".
Slices = Literal["blended", "repeated", "whole"]


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    """Channels in [0, 1] as (1, channel, z, y, x), on an upright grid, so that storage order changes no result."""

    values: Tensor
    grid: Grid
    source: Grid  # of the image as it was read
    weight: Tensor | None = None  # 1 where a voxel counts; None if all do
    missing: int = 0  # voxels that were NaN or infinite
    zero: float | None = None  # where the first channel's own zero lies; None if it is no magnitude image, as CT is not
    hounsfield: bool = False  # the first channel looks like CT: its darkest tissue lies between air and fat
    _levels: dict[object, "Scan"] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, channels: Sequence[Image], mask: Image | None = None, device: torch.device | str = "cpu") -> "Scan":
        """Further channels and the mask may lie on other grids than the first channel."""
        source = channels[0].grid
        weight = None if mask is None else _reoriented(_mask_on(mask, source), source)
        planes, ranges, missing = [], [], 0
        for channel in channels:
            image = channel if channel.grid.matches(source) else _channel_on(channel, source)
            upright = _reoriented(image.values, source)  # first, as the range is taken from a sample of the voxels
            bounds = useful_range(upright if weight is None else upright[weight])
            if bounds[0] == bounds[1]:
                where = "" if mask is None else f" within {mask.name}"
                raise InputError(f"{image.name}: the image is constant{where}, so there is nothing to align")
            ranges.append(bounds)
            planes.append(normalised(upright, bounds))
            if not math.isfinite(upright.sum()):
                finite = upright.isfinite()
                missing += int((~finite).sum())
                weight = finite if weight is None else weight & finite
                planes[-1] = _filled(planes[-1], finite)
        low, high = ranges[0]
        zero = low / (low - high)
        planes[0] = with_quiet_air(planes[0] if zero < _BELOW_ZERO else with_dark_zeros(planes[0], zero))
        grid, values = source.reoriented(), torch.stack(planes) if len(planes) > 1 else planes[0][None]
        if weight is not None and not weight.any():
            raise InputError(f"{channels[0].name}: no voxel counts in all channels and the mask")
        if mask is not None and weight is not None:  # the pyramid should suit the masked part, however small
            sides = np.array(grid.cropped(grid.box_about(weight.numpy())).shape)
            box = grid.box_about(weight.numpy(), sides // 4 + 2)
            values, weight, grid = values[:, *box].contiguous(), weight[box].contiguous(), grid.cropped(box)
        return cls(
            values[None].to(device),
            grid,
            source,
            None if weight is None else weight[None, None].to(device, torch.float32),
            missing,
            zero if zero < _BELOW_ZERO else None,
            zero >= _BELOW_ZERO and _AIR_HU <= low <= _FAT_HU,
        )

    @functools.cached_property
    def bias_corrected(self) -> "Scan":
        """The scan with no shading in its first channel."""
        if self.zero is None:
            return self
        first = normalised(bias_corrected(self.values[:, :1] - self.zero, self.noise))
        return dataclasses.replace(self, values=torch.cat([first, self.values[:, 1:]], 1), zero=None)

    @functools.cached_property
    def blank(self) -> Tensor | None:
        """1 where tissue was overwritten with one value, as by skull stripping; None if none was."""
        blank = blank_of(self.values[:, :1])
        return None if blank is None else blank.float()

    def unpadded(self) -> "Scan":
        """Without planes that were added about it. Their edge would be matched, and would count in its size."""
        return self._unpadded or self

    @functools.cached_property
    def _unpadded(self) -> "Scan | None":
        """None for the scan itself, which would never be freed if it held itself."""
        box = without_padding(self.values[:, :1])
        return None if self.grid.cropped(box).shape == self.grid.shape else self.cropped(box)

    def leaving_out(self, shares: Tensor) -> "Scan":
        return dataclasses.replace(self, weight=1 - shares if self.weight is None else self.weight * (1 - shares))

    def without_blank(self) -> "Scan":
        return self if self.blank is None else self.leaving_out(self.blank)

    @functools.cached_property
    def equalised(self) -> "Scan":
        """The scan with its contrast spread over the intensities that it holds most of."""
        channels = [
            equalised(channel, channel if self.weight is None else channel[self.weight > 0.5])
            for channel in self.values.split(1, 1)
        ]
        return dataclasses.replace(self, values=torch.cat(channels, 1) if len(channels) > 1 else channels[0])

    @functools.cached_property
    def spline(self) -> Tensor:
        """For cubic interpolation."""
        return spline_coefficients(self.values)

    @functools.cached_property
    def foreground(self) -> Tensor:
        """1 in the body and 0 in the air about it, as (1, 1, z, y, x). Ask a coarse level, where noise is slight."""
        body = foreground_of(self.values[:, :1])
        return body if self.weight is None else body * self.weight

    @functools.cached_property
    def noise(self) -> float:
        """The standard deviation of the noise, as a share of the range."""
        return noise_sigma(self.values[0, 0], self.grid.slice_axis)

    def at(self, spacing_mm: float, blur_vox: float = 0.0, slices: Slices = "blended") -> "Scan":
        """One level of the pyramid: voxels as near to cubes of that side as the scan's slices allow."""
        if (spacing_mm, slices) not in self._levels:
            grid = self.grid
            finest = grid.spacing_mm / (1 if slices == "whole" else _SLICE_SPLIT)
            coarsest = np.maximum(grid.extent_mm / _FEWEST_VOXELS, np.minimum(grid.spacing_mm, spacing_mm))
            shape = grid.shape_at(np.minimum(np.maximum(spacing_mm, finest), coarsest))
            is_split = grid.has_thick_slices and shape[grid.slice_axis] > grid.shape[grid.slice_axis]
            as_slabs = is_split and slices == "repeated"
            self._levels[spacing_mm, slices] = self._resampled(shape, as_slabs) if as_slabs else self._resized(shape)
        level = self._levels[spacing_mm, slices]
        if not blur_vox:
            return level
        blur = filters.rounded(blur_vox * np.minimum(spacing_mm / level.grid.spacing_mm, 1))
        return dataclasses.replace(level, values=filters.gaussian(level.grid.shape, blur)(level.values))

    def reduced(self, spacing_mm: float) -> "Scan":
        """As `at`, with no voxel split. An axis that is nearly as coarse keeps its voxels, and its sharpness."""
        grid = self.grid
        shape = grid.shape_at(np.minimum(spacing_mm, grid.extent_mm / _FEWEST_VOXELS))
        return self._resized(
            tuple(new if new < _NEARLY * old else old for new, old in zip(shape, grid.shape, strict=True))
        )

    def cropped(self, box: Box) -> "Scan":
        weight = None if self.weight is None else self.weight[:, :, *box].contiguous()
        values = self.values[:, :, *box].contiguous()
        return dataclasses.replace(self, values=values, grid=self.grid.cropped(box), weight=weight)

    def without_levels(self) -> "Scan":
        """The same scan with no pyramid kept, to free its memory."""
        return dataclasses.replace(self)

    def on_source(self, volume: Tensor) -> Tensor:
        """(z, y, x) on this scan's grid, stored as the image was. The scan must not have been cropped to a mask."""
        order, flipped = self.source.standard_axes()
        return volume.flip(flipped).permute(*np.argsort(order).tolist()).contiguous()

    def _resized(self, shape: tuple[int, ...]) -> "Scan":
        if shape not in self._levels:
            self._levels[shape] = self.without_levels() if shape == self.grid.shape else self._resampled(shape)
        return self._levels[shape]

    def _resampled(self, shape: tuple[int, ...], as_slabs: bool = False) -> "Scan":
        if as_slabs:
            resize = filters.resize_slabs(self.grid.shape, shape, self.grid.slice_axis)
        else:
            resize = filters.resize(self.grid.shape, shape)
        if self.weight is None:
            return Scan(resize(self.values), self.grid.resized(shape), self.source)
        share = self.weight + _UNCOUNTED  # what is left out must not seep into its neighbours
        total = resize(share)
        values, weight = resize(self.values * share) / total, (total - _UNCOUNTED).clamp_(0, 1)
        return Scan(values, self.grid.resized(shape), self.source, weight)

    def along(self, axes_mm: np.ndarray) -> "Scan":
        """The scan on a grid with other steps (the columns of `axes_mm`), large enough to hold it."""
        sides = abs(np.linalg.solve(axes_mm, self.grid.affine[:3, :3])) @ self.grid.shape
        shape = np.where(self.grid.spans, np.maximum(np.round(sides), 2), 1)
        grid = Grid.centred(shape, axes_mm, self.grid.centre_mm)
        source = self.values if self.weight is None else torch.cat([self.values, self.weight], 1)
        placed = Transform.linear(grid, self.grid).resample(source, self.grid, grid)
        channels = self.values.shape[1]
        return Scan(placed[:, :channels], grid, self.source, placed[:, channels:].prod(1, keepdim=True))


def _reoriented(volume: Tensor, grid: Grid) -> Tensor:
    order, flipped = grid.standard_axes()
    volume = volume.permute(*order)
    return (volume.flip(flipped) if flipped else volume).contiguous()


def _channel_on(channel: Image, grid: Grid) -> Image:
    """Voxels that the channel does not cover become missing ones."""
    values, inside = Transform.linear(grid, channel.grid).resample(channel.values[None, None], channel.grid, grid)[0]
    if not inside.any():
        raise InputError(f"{channel.name}: lies wholly outside the first channel")
    return dataclasses.replace(channel, values=torch.where(inside > 0, values, torch.nan), grid=grid)


def _mask_on(mask: Image, grid: Grid) -> Tensor:
    chosen = dataclasses.replace(mask, values=(mask.values > 0).float())
    inside = (chosen if mask.grid.matches(grid) else Transform.linear(grid, mask.grid).warp(chosen)).values >= 0.5
    if not inside.any():
        raise InputError(f"{mask.name}: the mask is empty{', where its image lies' if chosen.values.any() else ''}")
    return inside


def _filled(values: Tensor, finite: Tensor) -> Tensor:
    """Missing voxels take their neighbours' mean, so that a hole is no edge."""
    smooth = filters.gaussian(tuple(values.shape), (2.0, 2.0, 2.0))
    total, share = smooth(torch.stack([values, finite.float()])[None])[0]
    return torch.where(finite, values, total / share.clamp_min(1e-6))
