"""The `export` command."""

from typing import Any

from rankreg.cli.shared import OUTPUT, AddArgument

ABOUT = "make a training run into a self-contained MONAI bundle"
SHARED = OUTPUT


def arguments(add: AddArgument) -> None:
    add("run", help="the output folder of a training run")
    add("--onnx", action="store_true", help="also write the network as ONNX")


def run(run: str, out: str, **options: Any) -> None:
    from rankreg.integrations.export import export_bundle

    export_bundle(run, out, **options)
    print(f"The bundle is in {out}")
