"""The operations against SciPy and closed forms."""

import numpy as np
import pytest
import torch
from rankreg.ops import filters
from rankreg.ops.constants import voxel_indices
from rankreg.ops.correlation import LocalCorrelation
from rankreg.ops.regularity import bending_energy, compression, smallest_jacobian
from rankreg.ops.sampling import sample
from scipy import ndimage

RANDOM = torch.Generator().manual_seed(0)
SHAPE = (12, 15, 19)


def test_sampling_is_scipys_linear_interpolation():
    source, field = torch.rand(1, 1, *SHAPE, generator=RANDOM), 3 * torch.randn(1, 3, *SHAPE, generator=RANDOM)
    expected = ndimage.map_coordinates(source[0, 0], np.indices(SHAPE) + field[0].numpy(), order=1, mode="nearest")
    np.testing.assert_allclose(sample(source, field)[0, 0], expected, atol=1e-5)


def test_a_field_that_is_nan_shows_and_any_field_reads_within_the_source():
    field = torch.zeros(1, 3, *SHAPE)
    field[0, 1, 3, 3, 3], field[0, 2, 4, 4, 4] = torch.nan, 1e30
    warped = sample(torch.ones(1, 1, *SHAPE), field)[0, 0]
    assert warped.isnan().nonzero().tolist() == [[3, 3, 3]]
    assert warped[4, 4, 4] == 1


def test_mismatched_inputs_are_refused_before_a_kernel_reads_them():
    with pytest.raises(ValueError, match="cannot sample"):
        sample(torch.ones(2, 1, *SHAPE), torch.zeros(3, 3, *SHAPE))
    with pytest.raises(ValueError, match="takes volumes"):
        filters.box(SHAPE, 1)(torch.ones(1, 1, 3, 3, 3))


def test_gaussian_is_scipys_away_from_the_border():
    volume = torch.rand(1, 1, *SHAPE, generator=RANDOM)
    expected = ndimage.gaussian_filter(volume[0, 0], 1.2, radius=3)
    inner = (slice(3, -3),) * 3
    np.testing.assert_allclose(filters.gaussian(SHAPE, (1.2,) * 3)(volume)[0, 0][inner], expected[inner], atol=1e-6)


def test_a_narrow_gaussian_has_its_variance():
    impulse = torch.zeros(1, 1, 1, 1, 9)
    impulse[..., 4] = 1
    spread = filters.gaussian((1, 1, 9), (0, 0, 0.3))(impulse).flatten()
    assert float(spread @ (torch.arange(9.0) - 4) ** 2) == pytest.approx(0.09)


def test_halving_averages_blocks_and_doubling_interpolates():
    volume = torch.rand(1, 1, 8, 10, 12, generator=RANDOM)
    torch.testing.assert_close(
        filters.resize((8, 10, 12), (4, 5, 6))(volume), torch.nn.functional.avg_pool3d(volume, 2)
    )
    expected = torch.nn.functional.interpolate(volume, (13, 20, 31), mode="trilinear")
    torch.testing.assert_close(filters.resize((8, 10, 12), (13, 20, 31))(volume), expected)


def test_local_correlation_is_pearsons_in_each_window():
    fixed, moving = torch.rand(2, 1, 1, *SHAPE, generator=RANDOM)
    r = LocalCorrelation(fixed, filters.box(SHAPE, 2), 1e-9)(moving)
    window = (0, 0, slice(3, 8), slice(0, 4), slice(14, 19))
    assert r[0, 0, 5, 1, 16] == pytest.approx(
        np.corrcoef(fixed[window].flatten(), moving[window].flatten())[0, 1], abs=1e-4
    )


def test_bending_energy_of_a_quadratic_is_the_same_at_any_spacing():
    for spacing in (1.0, 2.0):
        side = int(96 / spacing)
        z, y, x = voxel_indices((side,) * 3, torch.zeros(1))[0] * spacing - 48
        field = torch.stack([0.01 * x * x, 0.02 * z * y, 0.1 * y + 3])[None] / spacing
        assert bending_energy(field, (spacing,) * 3) == pytest.approx(0.02**2 + 2 * 0.02**2, rel=0.05)


@pytest.mark.parametrize("shape", [(9, 8, 10), (1, 8, 10)])
@pytest.mark.parametrize("scale", [0.5, 0.7, 1.3])
def test_compression_of_a_scaling(shape, scale):
    field = (scale - 1) * voxel_indices(shape, torch.zeros(1))
    volume = scale ** sum(side > 1 for side in shape)
    assert float(compression(field, 0.5)) == pytest.approx(max(0.5 - volume, 0) ** 2, abs=1e-6)


def test_smallest_jacobian_sees_a_fold_that_central_differences_miss():
    field = torch.zeros(1, 3, 3, 3, 8)
    field[0, 2, ..., ::2] = 1.5
    assert smallest_jacobian(field).min() == pytest.approx(-0.5)
