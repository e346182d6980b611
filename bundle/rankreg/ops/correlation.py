"""Local normalised cross-correlation, for each channel of two volumes."""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from rankreg.ops.dispatch import fused, helper, kernel, output, tracked
from rankreg.ops.lanes import WIDTH, load, maximum, sqrt, store
from rankreg.ops.runs import count_runs, planes, run_of
from rankreg.ops.separable import Separable

# The floor would have two equal images pull on each other. So the cheap gradient fits one to the other with this share
# of it taken off again.
_LIFTED = 0.999


class LocalCorrelation:
    """Correlation with one fixed volume in a window about each voxel: cov / sqrt((var + floor) (var' + floor)).

    The floor keeps flat regions at zero and the value within [-1, 1]. The fixed volume's local sums are taken once,
    and it gets no gradient. It may have a batch of one.
    """

    def __init__(self, fixed: Tensor, window: Separable, floor: float) -> None:
        fixed = fixed.detach()
        self.window, self.floor = window, float(floor)
        self.fixed = fixed.contiguous()
        self.statistics = window(torch.cat([fixed, fixed * fixed], 1))  # the means, then the variances
        self.mean, self.variance = self.statistics.chunk(2, 1)
        self.variance.addcmul_(self.mean, self.mean, value=-1).clamp_min_(0).add_(floor)

    def __call__(self, moving: Tensor) -> Tensor:
        """The correlation at each voxel."""
        if not fused(moving):
            return self.torch_form(moving)
        return _Correlation.apply(moving, self) if tracked(moving) else self._pointwise(moving, self._sums(moving))

    def torch_form(self, moving: Tensor) -> Tensor:
        _, variance, covariance = self._statistics(moving)
        return covariance * (variance * self.variance).rsqrt()

    def ascent(self, moving: Tensor, linear: float, quadratic: float) -> Tensor:
        """A cheap gradient of the sum of linear · r + quadratic · r² / 2: each voxel sees its own window only."""
        if not fused(moving):
            return self.ascent_torch(moving, linear, quadratic)
        return self._pointwise(moving, self._sums(moving), True, linear, quadratic)

    def ascent_torch(self, moving: Tensor, linear: float, quadratic: float) -> Tensor:
        mean, variance, covariance = self._statistics(moving)
        scale = (variance * self.variance).rsqrt()
        slope = scale * (self.fixed - self.mean - covariance / (variance - _LIFTED * self.floor) * (moving - mean))
        return slope * (linear + quadratic * covariance * scale)

    def _statistics(self, moving: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        smooth = self.window.torch_form
        mean = smooth(moving)
        variance = (smooth(moving * moving) - mean * mean).clamp_min(0) + self.floor
        return mean, variance, smooth(moving * self.fixed) - mean * self.mean

    def _sums(self, moving: Tensor) -> Tensor:
        """Local means of m, m² and m·f: three channels for each one of `moving`."""
        if moving.shape[1:] != self.fixed.shape[1:] or self.fixed.shape[0] not in (1, moving.shape[0]):
            raise ValueError(f"cannot correlate {tuple(moving.shape)} with {tuple(self.fixed.shape)}")
        batch, channels, *shape = moving.shape
        products = output((batch, 3 * channels, *shape))
        _products(moving, self.fixed, products)
        return self.window(products)

    def _pointwise(self, moving: Tensor, sums: Tensor, ascent: bool = False, *weights: float) -> Tensor:
        out = output(moving.shape)
        linear, quadratic = map(float, weights or (0, 0))
        _evaluate(moving, self.fixed, self.statistics, sums, (self.floor, linear, quadratic), ascent, out)
        return out


class _Correlation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, moving: Tensor, target: LocalCorrelation) -> Tensor:
        sums = target._sums(moving)
        ctx.save_for_backward(moving, sums)
        ctx.target = target
        return target._pointwise(moving, sums)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (moving, sums), target = ctx.saved_tensors, ctx.target
        to_sums = torch.empty_like(sums)
        _sums_gradient(upstream, target.statistics, sums, target.floor, to_sums)
        to_mean, to_square, to_product = target.window.transposed(to_sums).unflatten(1, (-1, 3)).unbind(2)
        return torch.addcmul(to_mean, to_square, moving, value=2).addcmul_(to_product, target.fixed), None


@helper
def _moments(sums: Any, b: int, c: int, z: int, i: int, fixed_mean: Any, floor: float) -> tuple[Any, Any, Any]:
    mean = load(sums, (b, 3 * c, z, i), 0)
    variance = maximum(0, load(sums, (b, 3 * c + 1, z, i), 0) - mean * mean) + floor
    return mean, variance, load(sums, (b, 3 * c + 2, z, i), 0) - mean * fixed_mean


@kernel
def _products(moving_volume: Any, fixed_volume: Any, result: Any) -> None:
    moving, fixed, out = planes(moving_volume), planes(fixed_volume), planes(result)
    for job in prange(count_runs(out)):
        b, z, first, end = run_of(job, out)
        f = min(b, len(fixed) - 1)
        for c in range(fixed.shape[1]):
            for i in range(first, end, WIDTH):
                value = load(moving, (b, c, z, i), 0)
                store(out, (b, 3 * c, z, i), value)
                store(out, (b, 3 * c + 1, z, i), value * value)
                store(out, (b, 3 * c + 2, z, i), value * load(fixed, (f, c, z, i), 0))


@kernel
def _evaluate(
    moving_volume: Any, fixed_volume: Any, own: Any, joint: Any, terms: Any, ascent: bool, result: Any
) -> None:
    moving, fixed, out = planes(moving_volume), planes(fixed_volume), planes(result)
    statistics, sums, channels = planes(own), planes(joint), fixed.shape[1]
    floor, linear, quadratic = terms
    for job in prange(count_runs(out)):
        b, z, first, end = run_of(job, out)
        f = min(b, len(fixed) - 1)
        for c in range(channels):
            for i in range(first, end, WIDTH):
                fixed_mean = load(statistics, (f, c, z, i), 0)
                mean, variance, covariance = _moments(sums, b, c, z, i, fixed_mean, floor)
                scale = 1 / sqrt(variance * load(statistics, (f, channels + c, z, i), 1))
                value = covariance * scale
                if ascent:
                    explained = covariance / (variance - _LIFTED * floor) * (load(moving, (b, c, z, i), 0) - mean)
                    slope = scale * (load(fixed, (f, c, z, i), 0) - fixed_mean - explained)
                    value = slope * (linear + quadratic * value)
                store(out, (b, c, z, i), value)


@kernel
def _sums_gradient(upstream_volume: Any, own: Any, joint: Any, floor: float, result: Any) -> None:
    upstream, statistics, sums, out = planes(upstream_volume), planes(own), planes(joint), planes(result)
    channels = upstream.shape[1]
    for job in prange(count_runs(out)):
        b, z, first, end = run_of(job, out)
        f = min(b, len(statistics) - 1)
        for c in range(channels):
            for i in range(first, end, WIDTH):
                fixed_mean = load(statistics, (f, c, z, i), 0)
                fixed_variance = load(statistics, (f, channels + c, z, i), 1)
                mean, variance, covariance = _moments(sums, b, c, z, i, fixed_mean, floor)
                to_product = load(upstream, (b, c, z, i), 0) / sqrt(variance * fixed_variance)
                to_square = -0.5 * to_product * covariance / variance
                store(out, (b, 3 * c, z, i), -2 * mean * to_square - fixed_mean * to_product)
                store(out, (b, 3 * c + 1, z, i), to_square)
                store(out, (b, 3 * c + 2, z, i), to_product)
