"""The `register` command."""

from typing import Any

from rankreg.cli.shared import OUTPUT, PAIRS, SOLVING, AddArgument, finish, with_device

ABOUT = "align a moving image to a fixed one"
SHARED = (*OUTPUT, *PAIRS, "--coordinates", *SOLVING)


def arguments(add: AddArgument) -> None:
    add("fixed", help="the image that stays still; results lie on its grid")
    add("moving", help="the image to align")
    add("--moving-labels", metavar="FILE", help="a label map to carry along with the moving image")
    add("--initial", metavar="FILE", help="start from this ITK or ANTs transform; 'identity' trusts the headers")
    add("--fixed-mask", metavar="FILE", help="only where this is above zero does the fixed image count")
    add("--moving-mask", metavar="FILE", help="the same for the moving image")
    add("--channel", metavar=("FIXED", "MOVING"), nargs=2, action="append", default=[], help="a further contrast")
    add("--guide-labels", metavar=("FIXED", "MOVING"), nargs=2, help="label maps whose shared labels must match too")
    add("--guide-landmarks", metavar=("FIXED", "MOVING"), nargs=2, help="lists of points that must match, in order")
    add("--halfway", action="store_true", help="also write both scans in their mid-space, for studies of change")
    add("--also", metavar="NAME", action="append", default=[], help="also write ants (its files) or dicom (objects)")


def run(fixed: str, moving: str, channel: list[list[str]], out: str, **options: Any) -> None:
    from rankreg.workflows.register.run import register_to_folder

    fixed_channels, moving_channels = zip((fixed, moving), *channel, strict=True)
    result = register_to_folder(fixed_channels, moving_channels, out, **with_device(options))
    finish(f"Registered in {result.seconds:.2f} s.", out, result.doubts)
