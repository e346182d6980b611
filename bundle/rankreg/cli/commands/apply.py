"""The `apply` command."""

from typing import Any

from rankreg.cli.shared import AddArgument

ABOUT = "bring an image, labels or points to the fixed space"
SHARED = ("--overwrite", "--coordinates")


def arguments(add: AddArgument) -> None:
    add("transform", help="a field or transform of rankreg, ITK or ANTs")
    add("source", metavar="input", help="an image, a label map, or points (.csv, .mrk.json, .fcsv) in the moving space")
    add("--out", metavar="FILE", required=True, help="the file to write")
    add("--labels", action="store_true", help="the input is a label map")
    add("--inverse", action="store_true", help="go from the fixed space to the moving one")
    add("--reference", metavar="IMAGE", help="the grid of the result; by default the field's")
    add("--then", metavar="FILE", action="append", default=[], help="a further transform, such as ANTs' affine")


def run(out: str, **options: Any) -> None:
    from rankreg.workflows.apply import apply_to_file

    apply_to_file(out=out, **options)
    print(f"Wrote {out}, in the {'moving' if options['inverse'] else 'fixed'} image's space.")
