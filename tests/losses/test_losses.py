import numpy as np
import pytest
import torch
from rankreg import InputError
from rankreg.losses import LocalCorrelationLoss, LowRankLoss, MINDLoss, MSELoss, MutualInformationLoss
from rankreg.ops.dispatch import torch_forms
from rankreg.training.phantoms import phantom

LOSSES = [LocalCorrelationLoss(), LowRankLoss(), MINDLoss(), MSELoss(), MutualInformationLoss()]


def equation_4(warped, fixed, rank, axis):
    """For one image of (channel, *space), straight from the paper."""
    total = 0.0
    for w, f in zip(
        *(np.moveaxis(v, 1 + axis, 1).reshape(-1, *np.delete(v.shape[1:], axis)) for v in (warped, fixed)), strict=True
    ):
        u, s, vt = np.linalg.svd(f)
        total += np.sum((u[:, :rank].T @ w @ vt[:rank].T - np.diag(s[:rank])) ** 2)
    return np.sqrt(total / fixed.size)


@pytest.fixture
def pair():
    return torch.rand(2, 3, 2, 8, 10, 12, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("axis", [0, 1, 2, "all"])
def test_low_rank_loss_is_equation_4(pair, axis):
    axes = range(3) if axis == "all" else [axis]
    expected = np.mean([equation_4(w, f, 3, a) for w, f in zip(*pair.double().numpy(), strict=True) for a in axes])
    assert LowRankLoss(3, axis)(*pair) == pytest.approx(expected, rel=1e-4)


def test_low_rank_loss_in_2d_with_a_fractional_rank(pair):
    expected = np.mean([equation_4(w, f, 5, 0) for w, f in zip(*pair[:, :, :, :1].numpy(), strict=True)])
    assert LowRankLoss(0.5)(*pair[:, :, :, 0]) == pytest.approx(expected, rel=1e-4)


def test_low_rank_loss_slices_the_coarsest_axis(pair):
    assert LowRankLoss(3, spacing=(1, 5, 1))(*pair) == LowRankLoss(3, axis=1)(*pair) != LowRankLoss(3, axis=0)(*pair)


def test_automatic_rank_finds_the_signal_in_noise():
    random = np.random.default_rng(0)
    signal = random.normal(size=(80, 4)) @ random.normal(size=(4, 60))
    noisy = torch.tensor(signal + random.normal(0, 0.3, signal.shape))[None, None]
    assert torch.linalg.matrix_rank(LowRankLoss("auto").approximation(noisy)[0, 0], rtol=1e-6) == 4


def test_low_rank_gradient_is_finite_at_zero_and_skips_the_fixed_image(pair):
    warped, fixed = pair[0].clone().requires_grad_(), pair[0].clone().requires_grad_()
    LowRankLoss()(warped, fixed).backward()
    assert warped.grad.abs().max() == 0
    assert fixed.grad is None


@pytest.mark.parametrize("shape", [(12, 20), (20, 12)])
def test_blank_and_flat_slices_give_a_finite_loss(shape):
    fixed = torch.rand(1, 1, 3, *shape, generator=torch.Generator().manual_seed(0))
    fixed[:, :, 0], fixed[:, :, 1] = 0, 0.5
    warped = (fixed + 0.1).requires_grad_()
    loss = LowRankLoss()(warped, fixed)
    loss.backward()
    assert 0.05 < loss < 0.1  # a projection of the difference, which the flat slice and most of the last one keep
    assert warped.grad.isfinite().all()


@pytest.mark.parametrize("rank", [10, 48, 0, 1.0, -3, "half", True])
def test_a_rank_that_means_nothing_is_refused(pair, rank):
    with pytest.raises(InputError, match="rank"):
        LowRankLoss(rank)(*pair)


def test_mutual_information_of_known_distributions():
    first, second = torch.randint(0, 4, (2, 1, 1, 30, 30, 30), generator=torch.Generator().manual_seed(0)) / 3
    loss = MutualInformationLoss()
    assert loss(1 - first, first) == pytest.approx(-np.log(4), abs=0.01)
    assert loss(second, first) == pytest.approx(0, abs=0.01)


def test_correlation_stays_in_range_on_flat_images():
    flat = torch.full((1, 1, 9, 9, 9), 0.7)
    assert LocalCorrelationLoss()(flat, flat) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("loss", [LocalCorrelationLoss(), MINDLoss(), MutualInformationLoss()], ids=str)
def test_reversed_contrast_changes_nothing(loss):
    fixed, warped = (phantom(seed)[0].values[None, None].div(1000).clamp(0, 1) for seed in (0, 1))
    assert loss(1 - warped, fixed) == pytest.approx(float(loss(warped, fixed)), rel=1e-3)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_each_loss_prefers_alignment_and_its_ascent_goes_downhill(loss):
    fixed = phantom(0)[0].values[None, None] / 1100
    shifted = fixed.roll(1, 4)
    assert loss(fixed, fixed) < loss(shifted, fixed) < loss(fixed.roll(4, 4), fixed)
    target, described = loss.describe(fixed), loss.describe(shifted)
    slope = loss.ascent(target, 1.0)(described, torch.ones_like(fixed))
    value = loss.against(target)
    assert value(described + 0.01 * slope / slope.abs().max()) < value(described)
    with torch_forms():
        assert loss(shifted, fixed) == pytest.approx(float(value(described)), rel=1e-3)


def test_a_float64_fixed_image_gives_the_same_loss(pair):
    assert LocalCorrelationLoss()(pair[0], pair[1].double()) == LocalCorrelationLoss()(*pair)
