"""What every result.json holds, so that a result can be traced and repeated."""

import importlib.metadata
import json
import logging
import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import rankreg
from rankreg.io.digest import sha256
from rankreg.io.paths import name_of
from rankreg.networks.checkpoint import model_file
from rankreg.report.page import page

IN_MEMORY = "(in memory)"
_LIBRARIES = ("torch", "numba", "numpy", "nibabel", "SimpleITK")


def paths_of(sources: Iterable[Any]) -> list[str]:
    return [name_of(item, IN_MEMORY) for item in sources]


def model_input(model: Any) -> dict[str, list[str]]:
    """A model as an entry of the inputs: its checkpoint alone, as the rest of its folder may hold results."""
    if model is None:
        return {}
    return {"model": [str(model_file(model)) if isinstance(model, str | os.PathLike) else IN_MEMORY]}


def provenance(
    inputs: Mapping[str, Sequence[str]], seconds: float, doubts: Sequence[str], seed: int | None = None
) -> dict[str, Any]:
    """`seed` is None where nothing is random."""
    return {
        "format": 2,
        "rankreg": rankreg.__version__,
        "probably_failed": bool(doubts),
        "doubts": list(doubts),
        "inputs": inputs,
        "sha256": {path: sha256(path) for paths in inputs.values() for path in paths if path != IN_MEMORY},
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "seed": seed,
        "seconds": round(seconds, 3),
    }


def checked(find_doubts: Callable[[], list[Any]], as_doubt: Callable[[str], Any] = str) -> list[Any]:
    """The doubts about a result. A fault in the checks is one of them, and never costs the result."""
    try:
        return find_doubts()
    except Exception as error:
        return [as_doubt(_fault("the quality checks", error))]


def write_result(
    folder: Path,
    inputs: Mapping[str, Sequence[str]],
    seconds: float,
    summarise: Callable[[], dict[str, Any]],
    draw: Callable[[dict[str, Any]], str],
) -> None:
    """Write result.json, and report.html from it. If either cannot be made, it says so, and the rest is kept."""
    try:
        summary = summarise()
    except Exception as error:
        summary = provenance(inputs, seconds, [_fault("the measures of fit", error)])
    try:
        report = draw(summary)
    except Exception as error:
        report = page("Report", {}, {}, _fault("the report", error), summary["doubts"])
    (folder / "report.html").write_text(report, "utf-8", "replace")
    (folder / "result.json").write_text(json.dumps(summary, indent=2) + "\n")


def _fault(part: str, error: Exception) -> str:
    message = f"{part} could not be made ({type(error).__name__}: {error})"
    logging.getLogger("rankreg").warning(f"{message}; the other results are kept")
    return message
