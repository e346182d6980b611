"""The `motion` command."""

from typing import Any

from rankreg.cli.shared import OUTPUT, AddArgument, finish, with_device

ABOUT = "correct the motion in a series, such as fMRI, diffusion, DCE, T1 mapping or cine"
SHARED = (*OUTPUT, "--device")


def arguments(add: AddArgument) -> None:
    add("series", nargs="+", help="a 4-D image, a DICOM folder, or the frames' files in order")
    add("--transform", metavar="KIND", help="rigid (the default) or deformable")
    add(
        "--deformation",
        metavar="WORD",
        help="smooth (breathing) or free (a heartbeat); found from the frames by default",
    )
    add("--rank", metavar="N", type=int, help="the most components of changing contrast; 0 registers to the mean")
    add("--reference", metavar="N|FILE", type=_frame_or_file, help="a frame, from 0, or an image; by default the mean")
    add("--smooth", metavar="FRAMES", type=float, help="smooth the motion over time, by a Gaussian of this sigma")
    add("--cyclic", action="store_true", help="the first frame follows the last, as in a cine")
    add("--keep-volume", metavar="MASK", help="a tissue that keeps its volume, such as the myocardium")
    add("--labels", metavar="FILE", help="carry these through all frames, and measure their volume and strain")
    add(
        "--drawn-on", metavar="N", type=int, help="the frame of the labels and the mask; by default the reference, or 0"
    )
    add("--interpolation", metavar="NAME", help="nearest, linear (the default), cubic or sinc")


def _frame_or_file(word: str) -> int | str:
    return int(word) if word.removeprefix("-").isdecimal() else word


def run(series: list[str], out: str, **options: Any) -> None:
    from rankreg.workflows.motion.run import motion_to_folder

    result = motion_to_folder(series, out, **with_device(options))
    finish(f"Corrected {len(result.transforms)} frames in {result.seconds:.2f} s.", out, result.doubts)
