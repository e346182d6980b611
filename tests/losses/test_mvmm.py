"""The mixture model and its appearance terms, against the paper's equations in NumPy and SciPy."""

import numpy as np
import pytest
import torch
from rankreg import InputError
from rankreg.losses import MvMMLoss, RegistrationLoss, WeaklyRegLoss, appearance
from rankreg.networks import RegistrationNet
from rankreg.training.phantoms import phantom
from scipy import ndimage, special, stats

IMAGE, LABELS = phantom(0, (14, 20, 20))
VALUES, SHARES = (IMAGE.values / 1100)[None, None], LABELS.one_hot(LABELS.ids)
VOXEL = 7, 12, 9
WINDOW = tuple(slice(index - 2, index + 3) for index in VOXEL)


def edges(volume):
    return np.linalg.norm(np.gradient(volume.double().numpy()), axis=0)


@pytest.mark.parametrize("members", [2, 5])
def test_likelihood_and_posterior_are_equations_5_and_10(members):
    random, prior = np.random.default_rng(members), np.array([0.5, 0.2, 0.3])
    consistency, weights = random.uniform(0.1, 1, (2, 1, members, 3, 4, 5, 6))
    joint = prior[:, None, None, None] * (consistency * weights).prod(1)
    model = MvMMLoss(prior=[5, 2, 3], floor=0)
    anatomy = torch.from_numpy(np.concatenate([consistency, weights], 2)).float()
    loss = model(anatomy, torch.zeros(members, 3, 4, 5, 6), torch.ones(1, 1, 4, 5, 6))
    assert float(loss) == pytest.approx(-np.log(joint.sum(1)).mean() / members, rel=1e-5)
    np.testing.assert_allclose(model.posterior(torch.from_numpy(consistency * weights)), joint / joint.sum(1), 1e-5)


def test_movers_cannot_outvote_the_fixed_member_by_erasing_their_labels():
    def loss(*starts):
        """Each member has a bar of ten voxels, or none."""
        bars = torch.stack([(abs(torch.arange(40) - start - 4.5) < 5).float() for start in starts]).view(
            1, 5, 1, 1, 1, 40
        )
        anatomy = torch.cat([1 - bars, bars, *[torch.ones_like(bars)] * 2], 2)
        return MvMMLoss()(anatomy, torch.zeros(4, 3, 1, 1, 40), torch.ones(1, 1, 1, 1, 40))

    assert loss(15, 12, 13, 17, 18) < loss(15, 99, 99, 99, 99)


@pytest.mark.parametrize("members", [2, 4])
def test_the_logged_label_term_is_zero_for_copies_and_above_it_for_a_shift(members):
    loss = RegistrationLoss(None, 0, label_loss=MvMMLoss("ncc", 0.3, floor=0.05))
    anatomy = loss.label_loss.describe(VALUES, SHARES)[:, None].repeat(1, members, 1, 1, 1, 1)
    inside = torch.ones(1, members, 14, 20, 20)
    still, shifted = (
        float(loss({"fields": [field]}, {"inside": inside, "anatomy": anatomy})["labels"])
        for field in (torch.full((members - 1, 3, 14, 20, 20), shift) for shift in (0.0, 1.0))
    )
    assert still == pytest.approx(0, abs=1e-5)
    assert shifted > 0.02


def test_a_hundred_members_do_not_underflow():
    terms = torch.tensor([0.02, 0.021]).view(1, 1, 2, 1, 1, 1).expand(1, 100, 2, 1, 1, 1)
    assert float(MvMMLoss(floor=0).posterior(terms)[0, 1]) == pytest.approx(1 / (1 + (20 / 21) ** 100), rel=1e-4)


def test_label_consistency_is_a_gaussian_of_the_labels():
    found = MvMMLoss("mask", 1.0).describe(VALUES, SHARES)[0, 2]
    expected = ndimage.gaussian_filter(SHARES[0, 2].numpy(), 1, radius=3)
    np.testing.assert_allclose(found[3:-3, 3:-3, 3:-3], expected[3:-3, 3:-3, 3:-3], atol=1e-5)


def test_the_mask_is_equation_7():
    boundary = np.any([edges(share) > 0 for share in SHARES[0]], 0)
    expected = ndimage.binary_dilation(boundary, np.ones((5, 5, 5)))
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(appearance.mask(VALUES, SHARES, (0.6,) * 3)[0, 3], expected)


def test_ncc_is_equation_8():
    first, energies = edges(VALUES[0, 0])[WINDOW].ravel(), []
    for share in SHARES[0]:
        covariance = np.cov(first, edges(share)[WINDOW].ravel(), bias=True)
        energies.append(covariance[0, 1] / np.sqrt(np.prod(np.diag(covariance) + appearance.FLOOR)))
    assert np.ptp(energies) > 0.2
    np.testing.assert_allclose(appearance.ncc(VALUES, SHARES, ())[0, :, *VOXEL], special.softmax(energies), atol=1e-4)


def test_ecc_is_equation_8():
    strength = torch.from_numpy(edges(torch.from_numpy(np.pad(VALUES[0, 0], 1, "edge"))))[1:-1, 1:-1, 1:-1].numpy()
    rows, energies = np.minimum(strength / strength.mean() * 4 // 3, 3)[WINDOW].ravel(), []
    for share in SHARES[0]:
        joint = np.histogram2d(rows, np.minimum(np.round(4 * edges(share)), 3)[WINDOW].ravel(), [range(5)] * 2)[0]
        energies.append(
            2 - 2 * stats.entropy(joint.ravel()) / (stats.entropy(joint.sum(0)) + stats.entropy(joint.sum(1)))
        )
    assert np.ptp(energies) > 0.05
    np.testing.assert_allclose(appearance.ecc(VALUES, SHARES, ())[0, :, *VOXEL], special.softmax(energies), atol=1e-3)


def test_mog_recovers_the_mixtures_that_made_the_image():
    random, means = np.random.default_rng(0), np.array([[0.2, 0.8], [0.4, 0.6]])
    classes = random.integers(2, size=(30, 40, 40))
    image = random.normal(means[classes, random.integers(2, size=classes.shape)], 0.06)
    density = stats.norm.pdf(image[..., None, None], means, 0.06).sum(-1)
    shares = torch.from_numpy(np.stack([classes == 0, classes == 1])).float()[None]
    found = appearance.mog(torch.from_numpy(image).float()[None, None], shares)[0, 0].numpy()
    assert abs(found - density[..., 0] / density.sum(-1)).mean() < 0.03


def test_weaklyreg_is_dice_over_scales():
    first, second = np.zeros((2, 24, 24, 24), np.float32)
    first[9:15, 9:15, 9:15] = second[9:15, 9:15, 11:17] = 1
    blurred = [ndimage.gaussian_filter(each, 1, radius=3) for each in (first, second)]
    expected = 1 - (2 / 3 + (blurred[0] * blurred[1]).sum() / 216) / 2
    anatomy = torch.from_numpy(np.stack([first, second]))[None, :, None]
    loss = WeaklyRegLoss((0, 1))(anatomy, torch.zeros(1, 3, 24, 24, 24), torch.ones(1, 1, 24, 24, 24))
    assert float(loss) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("loss", [*(MvMMLoss(name, 1.0) for name in appearance.APPEARANCES), WeaklyRegLoss()], ids=repr)
def test_each_loss_pulls_a_shifted_subject_back(loss):
    anatomy = torch.stack([loss.describe(VALUES.roll(shift, 4), SHARES.roll(shift, 4)) for shift in (0, 1)], 1)
    shift = torch.full((1, 3, 1, 1, 1), 0.01, requires_grad=True)
    loss(anatomy, shift.expand(1, 3, 14, 20, 20), torch.ones_like(VALUES)).backward()
    assert shift.grad.flatten()[2] < 0


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("loss", [MvMMLoss(prior=[2, 1]), WeaklyRegLoss()], ids=["mvmm", "weakly"])
def test_a_group_step_stays_on_its_device(loss, implicit):
    network, image = (
        RegistrationNet((8, 12, 12), 1.0, grouped=True).to("meta"),
        torch.empty(2, 3, 8, 12, 12, device="meta"),
    )
    batch = {"image": image, "inside": image, "anatomy": image[:, :, None].expand(-1, -1, 4, -1, -1, -1)}
    terms = RegistrationLoss(None, 1, label_loss=loss).to("meta")(network.training_outputs(batch, implicit), batch)
    sum(terms.values()).backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="did you mean 'mog'"):
        MvMMLoss("mogg")
    with pytest.raises(InputError, match="2 weights, and the labels 5 classes"):
        MvMMLoss(prior=[1, 1]).describe(VALUES, SHARES)
