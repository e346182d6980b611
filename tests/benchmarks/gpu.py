"""A 160×192×224 pair on a CUDA GPU, beside FireANTs in the same run: from images in memory to a saved field.

Usage: python -m tests.benchmarks.gpu [DEVICE [SIDE]]   (needs `pip install fireants`; SIDE shrinks the pair)
"""

import sys
import tempfile
import time
from pathlib import Path

import rankreg
from fireants.io import BatchedImages, Image
from fireants.registration.affine import AffineRegistration
from fireants.registration.greedy import GreedyRegistration

from tests.support import field_transform, itk_dice, itk_phantom


def ours(fixed, moving, device, path):
    rankreg.register(fixed, moving, device=device).transform.save(path)


def fireants(fixed, moving, device, path):
    images = [BatchedImages([Image(image / 1000.0, device=device)]) for image in (fixed, moving)]
    pyramid, options = ([4, 2, 1], [100, 50, 10], *images), {"cc_kernel_size": 5, "progress_bar": False}
    linear = AffineRegistration(*pyramid, optimizer_lr=3e-3, **options)
    linear.optimize()
    dense = GreedyRegistration(*pyramid, init_affine=linear.get_affine_matrix().detach(), **options)
    dense.optimize()
    dense.save_as_ants_transforms(str(path))


if __name__ == "__main__":
    device, side = (sys.argv[1:] or ["cuda"])[0], int(sys.argv[2]) if sys.argv[2:] else 160
    (fixed, truth), (moving, labels) = (itk_phantom(seed, (side, side * 6 // 5, side * 7 // 5), 1.0) for seed in (0, 1))
    with tempfile.TemporaryDirectory() as scratch:
        for method in (ours, fireants):
            for _ in range(2):  # the first run warms up
                began = time.perf_counter()
                method(fixed, moving, device, path := Path(scratch, "field.nii"))
                seconds = time.perf_counter() - began
            print(f"{method.__name__}: {seconds:.2f} s, Dice {itk_dice(field_transform(path), truth, labels):.3f}")
