"""Each kind of job on a CUDA GPU, beside the same machine's processor, and pairs beside FireANTs, as one table.

Usage: python -m tests.benchmarks.gpu DATA   (needs `pip install fireants`)
docs/benchmarks.md says what DATA holds. Times are for a warm process, from files to a result: for pairs, a saved field.
"""

import contextlib
import functools
import logging
import sys
import tempfile
import time
from pathlib import Path

import rankreg
import SimpleITK as sitk
import torch

from tests.benchmarks.tools import FIXED, MOVING, centre_of, centred_and_isotropic
from tests.support import field_transform, itk_dice, mean_dice


def timed(action):
    """The result and the seconds of the second call."""
    for _ in range(2):
        began = time.perf_counter()
        result = action()
        torch.cuda.synchronize()
    return result, time.perf_counter() - began


def ours(device):
    rankreg.register(FIXED, MOVING, device=device).transform.save("field.nii")


def fireants():
    from fireants.io import BatchedImages, Image
    from fireants.registration.affine import AffineRegistration
    from fireants.registration.greedy import GreedyRegistration

    images = [BatchedImages([Image(image, device="cuda")]) for image in centred_and_isotropic()]
    pyramid, options = ([4, 2, 1], [100, 50, 10], *images), {"cc_kernel_size": 5, "progress_bar": False}
    linear = AffineRegistration(*pyramid, optimizer_lr=3e-3, **options)
    linear.optimize()
    dense = GreedyRegistration(*pyramid, init_affine=linear.get_affine_matrix().detach(), **options)
    dense.optimize()
    dense.save_as_ants_transforms("field.nii")


def subjects(folder):
    return [(image, folder / "labels" / image.name) for image in sorted((folder / "images").iterdir())]


def pair_row(folder):
    (fixed, truth), (moving, labels) = ([sitk.ReadImage(path) for path in each] for each in subjects(folder)[:2])
    sitk.WriteImage(fixed, FIXED)
    sitk.WriteImage(moving, MOVING)
    for method in (functools.partial(ours, "cuda"), functools.partial(ours, "cpu"), fireants):
        _, seconds = timed(method)
        found = field_transform("field.nii")
        if method is fireants:  # it began with the centres matched
            found = sitk.CompositeTransform([sitk.TranslationTransform(3, centre_of(moving) - centre_of(fixed)), found])
        yield f"{seconds:.2f} s, {itk_dice(found, truth, labels):.3f}"


def atlas_row(folder):
    (target, truth), *atlases = subjects(folder)[:9]
    for device in ("cuda", "cpu"):
        result, seconds = timed(functools.partial(rankreg.segment, target, atlases, device=device))
        yield f"{seconds:.2f} s, {mean_dice(result.labels.array, rankreg.LabelMap.read(truth).array):.3f}"


def group_row(folder):
    images = [image for image, _ in subjects(folder)[:8]]
    for device in ("cuda", "cpu"):
        yield f"{timed(functools.partial(rankreg.register_group, images, device=device))[1]:.2f} s"


def main(data):
    logging.disable(logging.WARNING)
    rows = {
        "two hippocampi": pair_row(data / "hippocampus/test"),
        "two heads at 2 mm": pair_row(data / "brain/train"),
        "two heads at 1 mm": pair_row(data / "brain_1mm"),
        "a head from 8 atlases": atlas_row(data / "brain/train"),
        "a template of 8 heads": group_row(data / "brain/train"),
    }
    print(f"| job | {torch.cuda.get_device_name()} | {torch.get_num_threads()} cores | FireANTs |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "tool").mkdir()
        with contextlib.chdir(Path(scratch, "tool")):
            for name, cells in rows.items():
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
