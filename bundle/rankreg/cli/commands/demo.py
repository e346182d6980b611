"""The `demo` command."""

from rankreg.cli.shared import OUTPUT, AddArgument, finish

ABOUT = "generate scans to try every command on; register, segment and correct some of them"
SHARED = OUTPUT


def arguments(add: AddArgument) -> None:
    """It has none of its own."""


def run(out: str, overwrite: bool) -> None:
    from rankreg.demo.run import run_demo

    for done, folder, doubts in run_demo(out, overwrite):
        finish(done, str(folder), doubts)
    print(f"The manual's commands run as they are printed in {out}")
