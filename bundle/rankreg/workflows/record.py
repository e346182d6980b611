"""What every result.json holds, so that a result can be traced and repeated."""

import importlib.metadata
import json
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import rankreg
from rankreg.io.digest import sha256
from rankreg.io.files import name_of
from rankreg.networks.checkpoint import model_file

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
        "format": 1,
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


def write_record(folder: Path, summary: Mapping[str, Any], page: str) -> None:
    (folder / "report.html").write_text(page, "utf-8", "replace")
    (folder / "result.json").write_text(json.dumps(summary, indent=2) + "\n")
