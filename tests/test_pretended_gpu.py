"""No workflow mixes devices. tests/test_gpu.py checks the results on a real GPU, where there is one."""

import pytest
import rankreg
import SimpleITK as sitk
import torch
from pretend_gpu import PretendGpu
from support import apart_mm, itk_phantom, mean_dice, moved, smooth_warp

SUBJECTS = [itk_phantom(seed, (16, 24, 24), 6.0) for seed in range(4)]
IMAGES = [image for image, _ in SUBJECTS]
WARPED = sitk.Resample(IMAGES[0], smooth_warp(IMAGES[0], 0, 8), useNearestNeighborExtrapolator=True)


def on_both(job, *arguments, **options):
    with PretendGpu():
        on_gpu = job(*arguments, device="cuda", **options)
    return job(*arguments, **options), on_gpu


def test_the_pretence_refuses_what_a_gpu_would():
    with PretendGpu():
        there = torch.ones(2).to("cuda")[:1] * 2
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(1)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()
        assert there.cpu().numpy() == 2


@pytest.mark.parametrize(
    ("pair", "options"),
    [
        (IMAGES[:2], {"guide_labels": (SUBJECTS[0][1], SUBJECTS[1][1])}),
        (IMAGES[:2], {"transform": "affine", "fixed_mask": IMAGES[0] > 50}),
        ((IMAGES[0], moved(IMAGES[0], (4, 3, 2), degrees=5)[0][2:-2, 2:-2]), {}),
        ((WARPED, IMAGES[0]), {"subjects": "same"}),
    ],
)
def test_a_pair(pair, options, tmp_path):
    on_cpu, on_gpu = on_both(rankreg.register, *pair, **options)
    assert apart_mm(on_cpu.transform, on_gpu.transform) < 0.3
    with PretendGpu():
        on_gpu.save(tmp_path)


@pytest.mark.parametrize(
    ("job", "scans", "transform"),
    [
        (rankreg.register_group, IMAGES, "deformable"),
        (rankreg.register_group, IMAGES, "rigid"),
        (rankreg.correct_motion, [IMAGES[0], WARPED, IMAGES[0]], "deformable"),
        (rankreg.correct_motion, [IMAGES[0], WARPED, IMAGES[0]], "rigid"),
    ],
)
def test_a_group_and_a_series(job, scans, transform, tmp_path):
    on_cpu, on_gpu = on_both(job, scans, transform=transform)
    assert max(map(apart_mm, on_cpu.transforms, on_gpu.transforms)) < 0.3
    with PretendGpu():
        on_gpu.save(tmp_path)


@pytest.mark.parametrize(("fusion", "bound"), [("learned", 0.95), ("mvmm", 0.97)])
def test_atlases(fusion, bound, tmp_path):
    """The learned rule's training amplifies rounding, and two of these labels have under 70 voxels."""
    on_cpu, on_gpu = on_both(rankreg.segment, IMAGES[0], SUBJECTS[1:], fusion=fusion)
    for here, there in zip(on_cpu.votes, on_gpu.votes, strict=True):
        assert apart_mm(here.solution.transform, there.solution.transform) < 0.05
    assert mean_dice(on_cpu.labels.array, on_gpu.labels.array) > bound
    with PretendGpu():
        on_gpu.save(tmp_path)
