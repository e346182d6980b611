"""Each kernel equals its torch form, in value and gradient, on seeded shapes that straddle the vector width."""

import numpy as np
import pytest
import torch
from rankreg.ops import filters
from rankreg.ops.blocks import match_blocks
from rankreg.ops.correlation import LocalCorrelation
from rankreg.ops.cubic import sample_cubic, spline_coefficients
from rankreg.ops.descent import adam_step, force
from rankreg.ops.fields import turned
from rankreg.ops.regularity import bending_energy, jacobian, smallest_jacobian
from rankreg.ops.sampling import compose, sample, scatter
from scipy.ndimage import map_coordinates

SHAPES = [(1, 9, 17), (5, 1, 8), (6, 7, 1), (2, 2, 2), (1, 70, 67), *np.random.default_rng(0).integers(3, 21, (5, 3))]
pytestmark = pytest.mark.parametrize("shape", [tuple(int(side) for side in shape) for shape in SHAPES], ids=str)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_same(function, *inputs, gradient=True):
    """Float32 takes the kernel, and float64 the torch form."""
    results = []
    for dtype in (torch.float32, torch.float64):
        leaves = [tensor.to(dtype, copy=True).requires_grad_(gradient) for tensor in inputs]
        value = function(*leaves)
        weights = torch.randn(value.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
        results.append([value, *(torch.autograd.grad((value * weights).sum(), leaves) if gradient else ())])
    for fused, specified in zip(*results, strict=True):
        scale = float(specified.detach().abs().max()) + 1e-3
        torch.testing.assert_close(fused.double(), specified, rtol=0, atol=3e-4 * scale)


def random_matrices(batch):
    return torch.eye(4) + torch.cat([0.1 * torch.randn(batch, 3, 4), torch.zeros(batch, 1, 4)], 1)


def test_sampling_through_a_field(shape):
    assert_same(sample, torch.rand(2, 3, *shape), 2 * torch.randn(2, 3, *shape))


@pytest.mark.parametrize("gradient", [True, False])
def test_sampling_through_a_matrix_onto_another_shape(shape, gradient):
    inputs = torch.rand(1, 2, *shape), torch.randn(2, 3, 4, 5, 11), random_matrices(2)
    assert_same(sample, *inputs, gradient=gradient)


def test_nearest_sampling_and_coverage(shape):
    def nearest(source, field, matrix):
        return sample(source, field, matrix, nearest=True, coverage=True)

    assert_same(nearest, torch.rand(1, 1, *shape), torch.randn(1, 3, *shape), random_matrices(1), gradient=False)


@pytest.mark.parametrize("gradient", [True, False])
def test_composition(shape, gradient):
    assert_same(compose, torch.randn(2, 3, *shape), torch.randn(2, 3, *shape), gradient=gradient)


def test_scattering(shape):
    inputs = torch.rand(2, 3, 4, 5, 11), 2 * torch.randn(2, 3, 4, 5, 11)
    assert_same(lambda values, field: scatter(values, field, shape), *inputs, gradient=False)


@pytest.mark.parametrize("reuse", [True, False])
def test_turning_vectors(shape, reuse):
    matrix, ramp = random_matrices(2).numpy()
    assert_same(lambda field: turned(field, matrix, ramp, reuse), torch.randn(2, 3, *shape), gradient=False)


def test_the_jacobian(shape):
    assert_same(jacobian, torch.randn(2, 3, *shape), gradient=False)


def test_separable_filters(shape):
    volume = torch.rand(2, 2, *shape)
    assert_same(filters.gaussian(shape, (0.5, 1.7, 3.0)), volume)
    assert_same(filters.box(shape, 1.5), volume)
    assert_same(filters.resize(shape, (3, 19, 5), (0, 0.4, 1.0)), volume)


@pytest.mark.parametrize("fixed_batch", [1, 2])
def test_local_correlation(shape, fixed_batch):
    fixed, moving = torch.rand(fixed_batch, 2, *shape), torch.rand(2, 2, *shape)

    def against(moving):
        return LocalCorrelation(fixed.to(moving), filters.box(shape, 2), 1e-3)

    assert_same(lambda moving: against(moving)(moving), moving)
    assert_same(lambda moving: against(moving).ascent(moving, 0.4, 1.2), moving, gradient=False)


def test_force(shape):
    inputs = torch.randn(2, 1, *shape), torch.randn(2, 3, *shape), torch.rand(2, 5, *shape)
    assert_same(lambda first, second, warped: force([first, second], warped), *inputs, gradient=False)


def test_adam_step(shape):
    gains, steps = np.float32([1, 2, 3]), np.float32([0.3, 0.2, 0.1])

    def step(forces, moments):
        return torch.cat(
            [adam_step(forces, moments, gains, steps, (0.8, 0.9), forces.new_tensor([0.1, 0.3]), 0.7), moments], 1
        )

    assert_same(step, torch.randn(2, 3, *shape), torch.rand(2, 4, *shape), gradient=False)


def test_bending_energy(shape):
    assert_same(lambda field: bending_energy(field, (2.0, 0.7, 1.1)), torch.randn(2, 3, *shape))


def test_smallest_jacobian(shape):
    assert_same(smallest_jacobian, 0.4 * torch.randn(2, 3, *shape), gradient=False)


@pytest.mark.parametrize("side", [4, 8])
def test_block_matching(shape, side):
    def parts(fixed, warped):
        blocks = match_blocks(fixed, warped, side, 1e-2)
        parts = torch.cat([blocks.correlation[:, None], blocks.slope, blocks.curvature.flatten(1, 2), blocks.normal], 1)
        return parts * (blocks.voxels[:, None] > 1)  # a block of one voxel has no variance to divide by

    fixed, warped = torch.rand(1, 1, *shape), torch.rand(2, 2, *shape)
    warped[:, 0] += 3 * fixed[0] * torch.tensor([1.0, -1.0]).view(2, 1, 1, 1)
    assert_same(parts, fixed, warped, gradient=False)


def test_cubic_sampling(shape):
    def cubic(source, field, matrix):
        return sample_cubic(spline_coefficients(source), field, matrix, shape)

    source, field = torch.rand(1, 2, *shape), torch.randn(2, 3, *shape)
    assert_same(cubic, source, field, random_matrices(2), gradient=False)
    points = np.clip(np.indices(shape) + field[0].numpy(), 0, np.subtract(shape, 1).reshape(3, 1, 1, 1))
    expected = map_coordinates(source[0, 0].numpy(), points, mode="mirror")
    np.testing.assert_allclose(cubic(source, field, torch.eye(4)[None])[0, 0], expected, atol=2e-4)
