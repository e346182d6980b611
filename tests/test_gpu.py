"""A CUDA GPU against the CPU, whose results the other tests check."""

import pytest
import rankreg
import SimpleITK as sitk
import torch
from heads import GRID, ball, head, motion, scanned
from rankreg.losses import LowRankLoss
from rankreg.networks.checkpoint import load_network
from support import apart_mm, itk_phantom, make_folder, mean_dice, run_bundle, smooth_warp

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
SUBJECTS = [itk_phantom(seed) for seed in range(5)]
IMAGES = [image for image, _ in SUBJECTS]


@pytest.mark.parametrize("options", [{}, {"transform": "affine"}, {"metric": "mi"}, {"metric": "low_rank"}], ids=str)
def test_a_pair_registers_alike(options, tmp_path):
    on_cpu, on_gpu = (rankreg.register(*IMAGES[:2], device=device, **options) for device in ("cpu", "cuda"))
    assert apart_mm(on_cpu.transform, on_gpu.transform) < 0.1
    on_gpu.save(tmp_path, SUBJECTS[1][1])
    assert on_gpu.doubts == on_cpu.doubts


@pytest.mark.parametrize("contrast", ["T1", "T2", "PET"])
def test_one_patient_registers_alike_within_a_mask(contrast):
    pair = scanned(head(), smooth_warp(GRID, 0, 8)), scanned(head(contrast), motion(8, 6), seed=1)
    on_cpu, on_gpu = (rankreg.register(*pair, fixed_mask=ball((0, 0, 0), 70), device=on) for on in ("cpu", "cuda"))
    assert apart_mm(on_cpu.transform, on_gpu.transform) < 0.3


@pytest.mark.parametrize("transform", ["rigid", "deformable"])
def test_a_series_is_corrected_alike(transform, tmp_path):
    series = sitk.JoinSeries([scanned(head(), motion(1, 2, seed), seed=seed) for seed in range(5)])
    on_cpu, on_gpu = (rankreg.correct_motion(series, transform=transform, device=on) for on in ("cpu", "cuda"))
    assert max(map(apart_mm, on_cpu.transforms, on_gpu.transforms)) < 0.1
    on_gpu.save(tmp_path)


def test_a_group_registers_alike(tmp_path):
    on_cpu, on_gpu = (rankreg.register_group(IMAGES, device=device) for device in ("cpu", "cuda"))
    assert max(map(apart_mm, on_cpu.transforms, on_gpu.transforms)) < 0.1
    on_gpu.save(tmp_path)


@pytest.mark.parametrize("fusion", ["learned", "local", "mvmm", "vote"])
def test_atlases_segment_alike(fusion, tmp_path):
    on_cpu, on_gpu = (rankreg.segment(IMAGES[0], SUBJECTS[1:], fusion=fusion, device=on) for on in ("cpu", "cuda"))
    assert mean_dice(on_cpu.labels.array, on_gpu.labels.array) > 0.98
    on_gpu.save(tmp_path)


def test_the_low_rank_loss_is_the_same():
    warped, fixed = torch.rand(2, 2, 1, 20, 48, 40, generator=torch.Generator().manual_seed(0))
    loss = LowRankLoss(axis="all")
    assert float(loss(warped.cuda(), fixed.cuda())) == pytest.approx(float(loss(warped, fixed)), 1e-4)


@pytest.mark.parametrize("overlays", [["rician"], ["mvmm", "slices"], ["cascade", "weakly", "group"]], ids=str)
def test_a_network_trains_there_and_registers_alike(overlays, tmp_path):
    data, run = make_folder(tmp_path / "data"), tmp_path / "run"
    run_bundle("training", "train", *overlays, dataset_dir=data, output_dir=run, steps=20, validations=1)
    pair, network = sorted((data / "images").iterdir())[:2], load_network(run)
    on_cpu, on_gpu = (rankreg.register(*pair, network, refine=False, device=device) for device in ("cpu", "cuda"))
    assert apart_mm(on_cpu.transform, on_gpu.transform) < 0.3
    assert next(network.parameters()).is_cpu
