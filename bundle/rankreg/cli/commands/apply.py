"""The `apply` command."""

from typing import Any

from rankreg.cli.shared import AddArgument
from rankreg.errors import InputError

ABOUT = "bring an image, labels, a series, contours, a dose or points to the fixed space"
SHARED = ("--overwrite",)


def arguments(add: AddArgument) -> None:
    add("transform", help="of rankreg, ITK, ANTs or DICOM; or inverse:FILE, fsl:FILE, niftyreg:FILE or greedy:FILE")
    # With nargs="?", argparse would miss an input that follows an option.
    add("source", metavar="input", help="what to bring, in the moving space; none with --compose").required = False
    add("--out", metavar="FILE", required=True, help="the file to write")
    add("--reference", metavar="IMAGE", help="the grid of the result; by default the field's")
    add("--inverse", action="store_true", help="go from the fixed space to the moving one")
    add("--then", metavar="FILE", action="append", default=[], help="a further transform, such as ANTs' affine")
    add("--compose", action="store_true", help="write the chain as one transform")
    add("--labels", action="store_true", help="the input is a label map; by default that is told from its values")
    add("--interpolation", metavar="KIND", help="nearest, linear (the default), cubic or sinc")
    add("--fill", metavar="VALUE", type=float, help="the value outside the input; by default its own background")
    add("--dtype", metavar="TYPE", help="such as int16 or uint8; by default float32")
    add("--dicom", metavar="KIND", help="write labels as seg (the default) or rtstruct, or a scan as a series")
    add("--scan", metavar="IMAGE", help="the image that the input belongs to, for FSL's matrices and points in voxels")
    add("--coordinates", metavar="SYSTEM", help="what a table's x, y and z mean: RAS (the default), LPS or voxels")


def run(source: str | None, out: str, compose: bool, **options: Any) -> None:
    if compose == (source is not None):
        raise InputError("give either an input, or --compose to write the transform itself")
    from rankreg.io.paths import has_suffix
    from rankreg.io.points import POINT_SUFFIXES

    if source is None:
        from rankreg.workflows.apply.files import compose_to_file

        compose_to_file(out=out, **options)
        print(f"Wrote the transform {out}.")
        return
    if has_suffix(source, POINT_SUFFIXES):
        from rankreg.workflows.apply.points import points_to_file

        points_to_file(source=source, out=out, **options)
    else:
        from rankreg.workflows.apply.files import apply_to_file

        apply_to_file(source=source, out=out, **options)
    print(f"Wrote {out}, in the {'moving' if options['inverse'] else 'fixed'} image's space.")
