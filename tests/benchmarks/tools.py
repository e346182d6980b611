"""One registration tool on a list of pairs, in its own Python. pairs.py starts it.

Usage: python tools.py TOOL FOLDER...
Each folder holds fixed.nii and moving.nii, and gets a folder named after the tool. That holds the seconds from
files to a saved result, and the result: field.nii, which a point of the fixed image meets first; linear.txt, a matrix
in RAS that it meets next; or both. NiftyReg leaves its spline.nii in their place.
"""

import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

FIXED, MOVING = "../fixed.nii", "../moving.nii"
GREEDY_LEVELS = {16: "100x50x10", 8: "50x10", 0: "50"}  # by the fewest voxels along an axis that can be halved so often


def rankreg(**options):
    from rankreg import register

    register(FIXED, MOVING, **options).transform.save("field.nii")


def run_greedy(words, fixed=FIXED, moving=MOVING):
    from picsl_greedy import Greedy3D

    header = sitk.ImageFileReader()
    header.SetFileName(fixed)
    header.ReadImageInformation()
    levels = next(levels for fewest, levels in GREEDY_LEVELS.items() if min(header.GetSize()) >= fewest)
    Greedy3D().execute(f"-V 0 -float -i {fixed} {moving} -n {levels} {words}")


def greedy_rigid():
    run_greedy("-m NMI -a -dof 6 -ia-image-centers -o linear.txt")


def greedy(metric="NCC 2x2x2"):
    run_greedy(f"-m {metric} -a -dof 12 -ia-image-centers -o linear.txt")
    run_greedy(f"-m {metric} -it linear.txt -o field.nii")


def greedy_isotropic():
    """Its best form on crops of organs, where an affine stage often diverges."""
    for image, name in zip(centred_and_isotropic(), ("f.nii", "m.nii"), strict=True):
        sitk.WriteImage(image, name)
    run_greedy("-m NCC 2x2x2 -o field.nii", "f.nii", "m.nii")


def convexadam():
    from convexAdam.convex_adam_MIND import convex_adam_pt

    fixed, moving = centred_and_isotropic()
    longest, search = max(fixed.GetSize()), {}
    if longest < 100:  # its default search is too coarse for a small image
        search = dict.fromkeys(("grid_sp", "disp_hw"), 2 if longest < 64 else 3)
    shifts_zyx = convex_adam_pt(fixed, moving, **search)
    shifts_mm = np.einsum("ij,...j->...i", axes_of(fixed), shifts_zyx[..., ::-1])
    field = sitk.GetImageFromArray(shifts_mm.astype(np.float32), isVector=True)
    field.CopyInformation(fixed)
    sitk.WriteImage(field, "field.nii")


def run_niftyreg(program, words):
    command = [program, "-ref", FIXED, "-flo", MOVING, "-res", "warped.nii", *words.split()]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def niftyreg_rigid():
    run_niftyreg("reg_aladin", "-rigOnly -aff linear.txt")


def niftyreg():
    run_niftyreg("reg_aladin", "-aff affine.txt")
    run_niftyreg("reg_f3d", "-aff affine.txt -cpp spline.nii")


def axes_of(image):
    return np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()


def centre_of(image):
    return np.array(image.TransformContinuousIndexToPhysicalPoint([(side - 1) / 2 for side in image.GetSize()]))


def centred_and_isotropic():
    """Both scans on one grid of cubic voxels, with their centres matched. That shift is saved as linear.txt."""
    fixed, moving = (sitk.ReadImage(name, sitk.sitkFloat32) for name in (FIXED, MOVING))
    side_mm = float(np.cbrt(np.prod(fixed.GetSpacing())))
    size = [max(round(count * mm / side_mm), 32) for count, mm in zip(fixed.GetSize(), fixed.GetSpacing(), strict=True)]
    grid = sitk.Image(size, sitk.sitkFloat32)
    grid.SetSpacing(3 * [side_mm])
    grid.SetDirection(fixed.GetDirection())
    grid.SetOrigin(centre_of(fixed) - centre_of(grid))
    shift_lps, matrix = centre_of(moving) - centre_of(fixed), np.eye(4)
    matrix[:3, 3] = shift_lps * [-1, -1, 1]
    np.savetxt("linear.txt", matrix)
    placements = (fixed, sitk.Transform()), (moving, sitk.TranslationTransform(3, shift_lps.tolist()))
    return [sitk.Resample(image, grid, shift, useNearestNeighborExtrapolator=True) for image, shift in placements]


TOOLS = {
    "rankreg": rankreg,
    "rankreg, rigid": functools.partial(rankreg, transform="rigid"),
    "Greedy": greedy,
    "Greedy, NMI": functools.partial(greedy, "NMI"),
    "Greedy, isotropic": greedy_isotropic,
    "Greedy, rigid": greedy_rigid,
    "NiftyReg": niftyreg,
    "NiftyReg, rigid": niftyreg_rigid,
    "ConvexAdam": convexadam,
}


def main(tool, *folders):
    """The first pair runs twice, so that no tool's imports or compilation are timed. A program has neither."""
    for folder in folders if tool.startswith("NiftyReg") else (folders[0], *folders):
        Path(folder, tool).mkdir(exist_ok=True)
        os.chdir(Path(folder, tool))
        began = time.perf_counter()
        try:
            TOOLS[tool]()
        except (RuntimeError, ValueError, subprocess.CalledProcessError) as error:
            print(f"{tool} failed on {folder}: {error}", file=sys.stderr)
        else:
            Path("seconds").write_text(str(time.perf_counter() - began))


if __name__ == "__main__":
    main(*sys.argv[1:])
