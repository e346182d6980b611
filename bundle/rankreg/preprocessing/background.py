"""Backgrounds that are not dark, and would pass for tissue. Each function takes (z, y, x) in [0, 1]."""

import itertools

import numpy as np
from torch import Tensor

from rankreg.ops import filters
from rankreg.preprocessing.foreground import corner_value, without_lone_voxels
from rankreg.preprocessing.noise import noise_sigma

_SAME_VALUE = 1e-5
_BRIGHTEST_ZERO = 0.85  # of the range; a background that is brighter stands out from the tissue as it is
_CORNER_SHARE, _LEAST_CORNER_VOX = 0.1, 4  # of each side
_WILD_NOISE, _OVER_TISSUE = 0.15, 3  # the air's noise: of the range, and times that in the middle of the scan
_ROUGHNESS_SIGMA_VOX = 1.0
_TISSUE_ROUGHNESS, _AIR_ROUGHNESS = 0.5, 0.7  # of the corners'. Voxels fade out between the two


def with_dark_zeros(values: Tensor, zero: float) -> Tensor:
    """In a brain that was z-scored within its mask, the zeros about it are as bright as its grey matter."""
    if zero > _BRIGHTEST_ZERO or abs(corner_value(values.numpy()) - zero) > _SAME_VALUE:
        return values
    is_zero = (values - zero).abs() < _SAME_VALUE
    return values.masked_fill(without_lone_voxels(is_zero[None, None])[0, 0], 0)


def with_quiet_air(values: Tensor) -> Tensor:
    """A ratio of two scans, such as an MP2RAGE or a T1 map, fills air and bone with noise of the whole range."""
    corners, middle = _corners_and_middle(values.shape)
    if noise_sigma(values[corners[0]]) < _WILD_NOISE:  # as in most scans, which need no second look
        return values
    in_air = np.median([noise_sigma(values[corner]) for corner in corners])
    if in_air < max(_WILD_NOISE, _OVER_TISSUE * noise_sigma(values[middle])):
        return values
    volume, shape = values[None, None], tuple(values.shape)
    detail = (volume - filters.box(shape, 1)(volume)).abs()
    roughness = filters.gaussian(shape, (_ROUGHNESS_SIGMA_VOX,) * 3)(detail)[0, 0]
    roughness /= np.median([float(roughness[corner].mean()) for corner in corners])
    return values * ((_AIR_ROUGHNESS - roughness) / (_AIR_ROUGHNESS - _TISSUE_ROUGHNESS)).clamp_(0, 1)


def _corners_and_middle(shape: tuple[int, ...]) -> tuple[list[tuple[slice, ...]], tuple[slice, ...]]:
    widths = [max(round(_CORNER_SHARE * side), _LEAST_CORNER_VOX) for side in shape]
    corners = itertools.product(*((slice(-width, None), slice(width)) for width in widths))
    return list(corners), tuple(slice(side // 3, side - side // 3) for side in shape)
