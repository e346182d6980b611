"""The default network, and how it takes its place after the solver."""

import dataclasses

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
import torch
from rankreg.losses import LowRankLoss, RegistrationLoss
from rankreg.networks import ResidualNet
from rankreg.networks.blocks import Conv
from rankreg.networks.checkpoint import load_network
from rankreg.networks.record import Anatomy, TrainingRecord
from rankreg.networks.unet import folded, unfolded
from rankreg.ops.sampling import sample
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.residual import LearnedAlignment, described
from rankreg.training import Muon
from rankreg.training.optimizer import orthogonalised
from support import array, as_itk, itk_dice, itk_phantom, make_balls, mean_dice, run_bundle, with_ball, with_values
from torch.nn import functional

SHAPE, VOXEL_MM = (16, 24, 24), 6.0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, options = make_balls(tmp_path_factory.mktemp("model")), {"steps": 110, "network_def#width": 16}
    run_bundle("training", "train", "mvmm", dataset_dir=folder, output_dir=folder / "run", validations=1, **options)
    return folder / "run"


def noisy(image, sigma=300):
    return with_values(image, array(image) + np.random.default_rng(0).normal(0, sigma, SHAPE))


@pytest.mark.parametrize("rows", [1, 2, 5, 6, 7, 8])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (3, 2), ((1, 3, 3), (1, 2, 2)), ((3, 1, 3), (2, 1, 2))])
def test_a_lone_volume_is_convolved_as_torch_would(rows, kernel, stride):
    torch.manual_seed(0)
    conv, volume = Conv(3, 4, kernel, stride), torch.randn(1, 3, 4, rows, 5, requires_grad=True)
    outputs = conv(volume), functional.conv3d(volume, conv.weight, conv.bias, conv.stride, conv.padding)
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(each.square().sum(), (volume, conv.weight)) for each in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_folding_is_torchs_pixel_unshuffle_and_unfolding_undoes_it():
    volume = torch.rand(2, 3, 5, 6, 8)
    expected = functional.pixel_unshuffle(volume.transpose(1, 2), 2).transpose(1, 2)
    assert folded(volume, (1, 2, 2)).equal(expected)
    assert unfolded(folded(volume, (2, 2, 2)), (2, 2, 2), (5, 6, 8)).equal(volume)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((17, 23, 9), (1, 1, 1)), ((1, 30, 21), (1, 1, 1)), ((3, 9, 8), (8, 1, 1))]
)
def test_any_size_works_and_an_untrained_network_moves_nothing(shape, spacing):
    field = ResidualNet(shape, spacing, classes=3, denoises=True)(torch.rand(2, 3, *shape))
    assert field.shape == (4, 3, *shape)
    assert not field.any()


@pytest.mark.parametrize("shape", [(8, 5), (5, 8), (16, 200)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    left, _, right = torch.linalg.svd(
        torch.randn(shape, generator=torch.Generator().manual_seed(0)), full_matrices=False
    )
    matrix = left * torch.logspace(0, -1, min(shape)) @ right
    values = left.T @ orthogonalised(matrix).float() @ right.T
    torch.testing.assert_close(values, torch.eye(min(shape)), atol=0.35, rtol=0)


def test_the_low_rank_loss_teaches_the_corrector_to_undo_a_shift():
    torch.manual_seed(0)
    network, loss = ResidualNet(SHAPE, (1, 1, 1), width=16), RegistrationLoss(LowRankLoss(), 0.1)
    optimizer = Muon(network.parameters(), 0.02)
    # At a constant rate the last weights wander, and rounding decides where they end.
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 80)

    def pair(seed, shift):
        image = torch.from_numpy(array(itk_phantom(seed, SHAPE)[0])).float()[None, None] / 1000
        return torch.cat([image, sample(image, -shift.view(1, 3, 1, 1, 1).expand(1, 3, *SHAPE))], 1)

    for step in range(80):
        shift = 0.6 * torch.randn(3)
        image = torch.cat([pair(step % 4, shift), pair(step % 4, -shift)])  # so that no constant shift pays
        batch = {"image": image, "inside": torch.ones_like(image), "start": torch.zeros(2, 1, 3, *SHAPE)}
        optimizer.zero_grad()
        sum(loss(network.training_outputs(batch, False), batch).values()).backward()
        optimizer.step()
        schedule.step()
    shift = torch.tensor([0.0, 0.6, -0.6])
    found = network.eval()(pair(9, shift))[0, :, 4:-4, 6:-6, 6:-6].mean((1, 2, 3))
    assert (found - shift).norm() < 0.4 * shift.norm()


def test_it_finds_a_new_subjects_structures_however_the_scan_is_stored(model):
    image, labels = with_ball(50)
    for stored in (image, sitk.DICOMOrient(image, "ASR")):
        scan = Scan.of([rankreg.Image.read(stored)])
        classes = described(scan, load_network(model)).values[0, 1:]
        found = scan.on_source(torch.cat([1 - classes.sum(0, keepdim=True), classes]).argmax(0))
        assert mean_dice(array(labels if stored is image else sitk.DICOMOrient(labels, "ASR")), found.numpy()) > 0.7


@pytest.mark.parametrize("which", range(7))
def test_any_class_aligns_an_edge_that_the_scans_do_not_show(which):
    plain = Scan.of([rankreg.Image.read(itk_phantom(0, SHAPE, 1.0)[0])])

    def with_class_at(x):
        values = torch.zeros(1, 8, *SHAPE)
        distance = np.linalg.norm(np.indices(SHAPE) - np.reshape([8, 12, x], (3, 1, 1, 1)), axis=0)
        values[0, 1 + which] = torch.from_numpy(np.clip(5.5 - distance, 0, 1))
        return dataclasses.replace(plain, values=values)

    scans, start = (with_class_at(11), with_class_at(12)), rankreg.Transform.linear(plain.source, plain.source)
    pair = ScanGroup(plain, (plain,), (start,), ResidualNet(SHAPE, (1, 1, 1), classes=8), described=scans)
    found = LearnedAlignment(1, 12, 0.3, {"correlation": 1}, signed=1, on="both")(pair).transform
    fixed, moving = (scan.values[:, 1 + which, None] for scan in scans)
    warped = found.resample(moving, plain.grid, plain.grid)[:, :1]
    assert (warped - fixed).square().sum() < 0.2 * (moving - fixed).square().sum()


def test_it_learns_to_take_noise_out(tmp_path):
    options = {"steps": 60, "noise": "gaussian", "noise_sigma": 0.3, "validation_pairs": 1, "network_def#width": 16}
    run_bundle(
        "training", "train", dataset_dir=make_balls(tmp_path), output_dir=tmp_path / "run", validations=1, **options
    )
    image = with_ball(50)[0]
    scan = Scan.of([rankreg.Image.read(noisy(image, 250))])
    before, after = (
        np.corrcoef(array(image).ravel(), scan.on_source(each.values[0, 0]).flatten())[0, 1]
        for each in (scan, described(scan, load_network(tmp_path / "run")))
    )
    assert after > before + 0.15


def test_it_beats_no_model_on_new_subjects_and_its_plan_repeats_the_result(model, tmp_path):
    gains = []
    for seed in (50, 52, 54):
        (fixed, truth), (moving, labels) = with_ball(seed), with_ball(seed + 1)
        plain, learned = (rankreg.register(fixed, moving, each) for each in (None, model))
        before, after = (itk_dice(as_itk(each.transform, tmp_path), truth, labels) for each in (plain, learned))
        gains.append(after - before)
    assert np.mean(gains) > 0.02
    assert not learned.notes
    for plan in (learned.plan, plain.plan):
        again = rankreg.register(fixed, moving, model, plan=plan.as_dict())
        torch.testing.assert_close(
            again.transform.displacement_mm(), learned.transform.displacement_mm(), atol=0.05, rtol=0
        )
    with pytest.raises(rankreg.InputError, match="needs the model"):
        rankreg.register(fixed, moving, plan=learned.plan)


def test_it_improves_a_groups_agreement_and_a_segmentation(model):
    images, labels = zip(*map(with_ball, range(60, 64)), strict=True)

    def agreement(model):
        transforms = rankreg.register_group(images, model).transforms
        first, *others = (t.warp(rankreg.LabelMap.read(each)).array for t, each in zip(transforms, labels, strict=True))
        return np.mean([mean_dice(first, other) for other in others])

    def segmented(model):
        return mean_dice(
            array(labels[0]),
            rankreg.segment(images[0], list(zip(images, labels, strict=True))[1:], model, fusion="vote").labels.array,
        )

    assert agreement(model) > agreement(None) + 0.01
    assert segmented(model) > segmented(None) + 0.01


def smaller(image):
    image.SetSpacing([2.0] * 3)
    return image


@pytest.mark.parametrize(
    ("other", "trait"),
    [
        (lambda seed: smaller(with_ball(seed)[0]), "size"),
        (lambda seed: noisy(with_ball(seed)[0]), "noise"),
        (lambda seed: 1000 - with_ball(seed)[0], "layout"),
        (lambda seed: with_ball(seed)[0][:, :, 8], "size"),
    ],
)
@pytest.mark.parametrize("refine", [True, False])
def test_on_other_scans_it_steps_aside_with_a_note(model, other, trait, refine):
    result, plain = rankreg.register(other(50), other(51), model, refine=refine), rankreg.register(other(50), other(51))
    [note] = result.notes
    assert "not used" in note
    assert trait in note
    assert result.transform.field.equal(plain.transform.field)


def test_one_odd_atlas_goes_without_the_model_and_the_others_keep_it(model):
    atlases = [with_ball(61), with_ball(62), (noisy(with_ball(63)[0]), with_ball(63)[1])]
    assert rankreg.segment(with_ball(60)[0], atlases, model, fusion="vote").notes[0].startswith("for 1 of 3 scans")


def test_a_network_of_different_people_leaves_one_patients_scans_to_the_solver():
    images = [itk_phantom(seed, SHAPE, VOXEL_MM)[0] for seed in range(3)]
    network = ResidualNet(SHAPE, [VOXEL_MM] * 3, width=8).eval()
    network.record = TrainingRecord(
        [Anatomy.of(Scan.of([rankreg.Image.read(each)]) for each in images)], smooth_pairs=False
    )
    assert "one patient" in rankreg.register(images[0], images[0], network).notes[0]
    assert not rankreg.register(*images[:2], network, subjects="different").notes
    network.record = dataclasses.replace(network.record, smooth_pairs=True)
    assert not rankreg.register(images[0], images[0], network).notes


def test_mps_is_refused_by_name():
    with pytest.raises(rankreg.InputError, match="'mps' has no double precision"):
        rankreg.register(with_ball(0)[0], with_ball(1)[0], device="mps")
