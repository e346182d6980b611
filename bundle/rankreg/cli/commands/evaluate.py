"""The `evaluate` command."""

from typing import Any

from rankreg.cli.shared import AddArgument

ABOUT = "score label maps, landmarks and fields"
SHARED = ("--overwrite", "--coordinates")


def arguments(add: AddArgument) -> None:
    add("truth", nargs="?", help="the true label map, or a folder of them")
    add("results", nargs="*", help="a label map or folder for each method")
    add("--field", metavar="FILE", help="a transform, for its Jacobian and for --landmarks")
    add("--landmarks", metavar=("FIXED", "MOVING"), nargs=2, help="matching point lists")
    add("--out", metavar="DIR", help="a folder for the tables")


def run(truth: str | None, results: list[str], out: str | None, overwrite: bool, **options: Any) -> None:
    from rankreg.io.output import claimed_output
    from rankreg.workflows.evaluate.result import OUTPUTS
    from rankreg.workflows.evaluate.run import evaluate

    if out is None:
        print(evaluate(truth, *results, **options))
        return
    with claimed_output(out, OUTPUTS, overwrite, options["landmarks"] or ()):
        evaluation = evaluate(truth, *results, **options)
        print(evaluation)
        evaluation.save(out, overwrite=overwrite)
