"""Block matching to first order: how well each small block of two volumes agrees, and what shift would mend it.

Within a block, both volumes lose their mean and are scaled to unit variance, and one is negated if they correlate
negatively. A shift t of the warped volume then leaves the residual e − g·t, where e is the difference of the two and g
the mean of their gradients. Least squares gives the normal equations `curvature · t = slope`.
"""

from typing import Any, NamedTuple

import torch
from numba import prange
from torch import Tensor
from torch.nn import functional

from rankreg.ops.descent import central_differences
from rankreg.ops.dispatch import fused, helper, kernel, output, unravel
from rankreg.ops.lanes import WIDTH, add_partner, if_between, lane, load, maximum, splat, sqrt

_TINY = 1e-6
_PARTS = 17


class Blocks(NamedTuple):
    """Each is (batch, ..., block z, block y, block x). Shifts are in voxels."""

    correlation: Tensor
    voxels: Tensor  # the sum of the weights of the block's voxels
    slope: Tensor  # 3
    curvature: Tensor  # 3 × 3
    normal: Tensor  # 3; to the bright side of an edge in the warped volume. Its length is 1 at most, and 0 in noise


def match_blocks(fixed: Tensor, warped: Tensor, side: int, floor: float) -> Blocks:
    """For blocks of 4 or 8 voxels a side. `fixed` is (1, 1, z, y, x).

    `warped` is (batch, 2, z, y, x): the values, and how much each voxel counts. `floor` is added to each block's
    variance, so that flat blocks do not correlate.
    """
    if side not in (4, 8) or fixed.shape[:2] != (1, 1) or warped.shape[1:] != (2, *fixed.shape[2:]):
        raise ValueError(f"cannot match blocks of {side} between {tuple(fixed.shape)} and {tuple(warped.shape)}")
    if not fused(warped):
        return match_blocks_torch(fixed, warped, side, floor)
    out = output((len(warped), _PARTS, *(-(-size // side) for size in fixed.shape[2:])))
    _match_blocks(fixed, warped, side, float(floor), out)
    return Blocks(out[:, 0], out[:, 1], out[:, 2:5], out[:, 5:14].unflatten(1, (3, 3)), out[:, 14:])


def match_blocks_torch(fixed: Tensor, warped: Tensor, side: int, floor: float) -> Blocks:
    weight = _by_block(warped[:, 1:], side)
    count = weight.sum(-1, keepdim=True)

    def mean(values: Tensor) -> Tensor:
        return (weight * values).sum(-1, keepdim=True) / (count + _TINY)

    def standardised(volume: Tensor) -> Tensor:
        """The values less their mean, and then their three derivatives."""
        values, derivatives = _by_block(volume, side), _by_block(central_differences(volume)[:, 0], side)
        values = values - mean(values)
        scale = (mean(values.square()) + floor).rsqrt()
        return torch.cat([values * scale, derivatives * scale], 1)

    first, second = standardised(fixed), standardised(warped[:, :1])
    correlation = mean(first[:, :1] * second[:, :1])
    first = torch.where(correlation < 0, -first, first)
    residual, (middle, gradient) = first[:, :1] - second[:, :1], ((first + second) / 2).tensor_split([1], 1)
    normal = mean(gradient) * (mean(gradient.square().sum(1, keepdim=True)) + _TINY).rsqrt()
    # What a shift does to the block's mean and contrast is lost in the scaling, so it is taken out of the gradient.
    gradient = gradient - mean(gradient) - middle * mean(gradient * middle) / (mean(middle.square()) + _TINY)
    curvature = torch.stack([mean(gradient * along) for along in gradient.split(1, 1)], 1)
    parts = correlation[:, 0], count[:, 0], mean(gradient * residual), curvature, normal
    return Blocks(*(part[..., 0] for part in parts))


def _by_block(volumes: Tensor, side: int) -> Tensor:
    """(batch, channel, block z, block y, block x, voxel of the block), with zeros beyond the volume."""
    padding = [extra for size in volumes.shape[:1:-1] for extra in (0, -size % side)]
    return functional.pad(volumes, padding).unfold(2, side, side).unfold(3, side, side).unfold(4, side, side).flatten(5)


@helper
def _block_sum(value: Any, side: int) -> Any:
    """In every lane, the sum over the lanes of its own block."""
    of_four = add_partner(add_partner(value, 1), 2)
    return add_partner(of_four, 4) if side == 8 else of_four


@helper
def _differences(volume: Any, b: int, z: int, y: int, x: int, centre: Any) -> tuple[Any, Any, Any]:
    depth, height = volume.shape[2:4]
    along_z = load(volume, (b, 0, min(z + 1, depth - 1), y, x), 0) - load(volume, (b, 0, max(z - 1, 0), y, x), 0)
    along_y = load(volume, (b, 0, z, min(y + 1, height - 1), x), 0) - load(volume, (b, 0, z, max(y - 1, 0), x), 0)
    along_x = load(volume, (b, 0, z, y, x + 1), centre) - load(volume, (b, 0, z, y, x - 1), centre)
    return along_z, along_y, along_x


@kernel
def _match_blocks(fixed: Any, warped: Any, side: int, floor: float, out: Any) -> None:
    batch, _, depth, height, width = warped.shape
    for job in prange(batch * out.shape[2] * out.shape[3]):
        b, block_z, block_y = unravel(job, out.shape[2], out.shape[3])
        z0, z1 = block_z * side, min(block_z * side + side, depth)
        y0, y1 = block_y * side, min(block_y * side + side, height)
        for x in range(0, width, WIDTH):
            count = f1 = m1 = splat(0)
            for z in range(z0, z1):
                for y in range(y0, y1):
                    w = load(warped, (b, 1, z, y, x), 0)
                    count = count + w
                    f1, m1 = f1 + w * load(fixed, (0, 0, z, y, x), 0), m1 + w * load(warped, (b, 0, z, y, x), 0)
            count = _block_sum(count, side)
            share = 1 / (count + _TINY)
            f_mean, m_mean = _block_sum(f1, side) * share, _block_sum(m1, side) * share

            ff = mm = fm = splat(0)
            for z in range(z0, z1):
                for y in range(y0, y1):
                    w = share * load(warped, (b, 1, z, y, x), 0)
                    f, m = load(fixed, (0, 0, z, y, x), 0) - f_mean, load(warped, (b, 0, z, y, x), 0) - m_mean
                    ff, mm, fm = ff + w * f * f, mm + w * m * m, fm + w * f * m
            ff, mm, fm = _block_sum(ff, side), _block_sum(mm, side), _block_sum(fm, side)
            f_scale, m_scale = 1 / sqrt(ff + floor), 1 / sqrt(mm + floor)
            correlation = fm * f_scale * m_scale
            f_scale = f_scale - if_between(2 * f_scale, -2, correlation, 0)

            gz = gy = gx = ez = ey = ex = sz = sy = sx = zz = zy = zx = yy = yx = xx = splat(0)
            for z in range(z0, z1):
                for y in range(y0, y1):
                    w = share * load(warped, (b, 1, z, y, x), 0)
                    f, m = load(fixed, (0, 0, z, y, x), 0), load(warped, (b, 0, z, y, x), 0)
                    fz, fy, fx = _differences(fixed, 0, z, y, x, f)
                    mz, my, mx = _differences(warped, b, z, y, x, m)
                    dz = 0.25 * (f_scale * fz + m_scale * mz)
                    dy = 0.25 * (f_scale * fy + m_scale * my)
                    dx = 0.25 * (f_scale * fx + m_scale * mx)
                    f, m = f_scale * (f - f_mean), m_scale * (m - m_mean)
                    residual, middle, wz, wy, wx = f - m, 0.5 * (f + m), w * dz, w * dy, w * dx
                    gz, gy, gx = gz + wz, gy + wy, gx + wx
                    ez, ey, ex = ez + wz * residual, ey + wy * residual, ex + wx * residual
                    sz, sy, sx = sz + wz * middle, sy + wy * middle, sx + wx * middle
                    zz, zy, zx = zz + wz * dz, zy + wz * dy, zx + wz * dx
                    yy, yx, xx = yy + wy * dy, yx + wy * dx, xx + wx * dx
            gz, gy, gx = _block_sum(gz, side), _block_sum(gy, side), _block_sum(gx, side)
            sz, sy, sx = _block_sum(sz, side), _block_sum(sy, side), _block_sum(sx, side)
            ff, mm, fm = ff * f_scale * f_scale, mm * m_scale * m_scale, fm * f_scale * m_scale
            per_middle = 1 / (0.25 * (ff + mm) + 0.5 * fm + _TINY)
            along_middle = 0.5 * (ff - mm) * per_middle
            zy = _block_sum(zy, side) - gz * gy - sz * sy * per_middle
            zx = _block_sum(zx, side) - gz * gx - sz * sx * per_middle
            yx = _block_sum(yx, side) - gy * gx - sy * sx * per_middle
            zz, yy, xx = _block_sum(zz, side), _block_sum(yy, side), _block_sum(xx, side)
            per_gradient = 1 / sqrt(zz + yy + xx + _TINY)
            nz, ny, nx = gz * per_gradient, gy * per_gradient, gx * per_gradient
            zz = maximum(zz - gz * gz - sz * sz * per_middle, 0)
            yy = maximum(yy - gy * gy - sy * sy * per_middle, 0)
            xx = maximum(xx - gx * gx - sx * sx * per_middle, 0)
            ez = _block_sum(ez, side) - sz * along_middle
            ey = _block_sum(ey, side) - sy * along_middle
            ex = _block_sum(ex, side) - sx * along_middle
            parts = correlation, count, ez, ey, ex, zz, zy, zx, zy, yy, yx, zx, yx, xx, nz, ny, nx
            for first in range(0, min(WIDTH, width - x), side):
                for part in range(_PARTS):
                    out[b, part, block_z, block_y, (x + first) // side] = lane(parts[part], first)
