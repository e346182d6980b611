"""One case of a cohort. Its folder appears whole, and says what it was made from."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from rankreg.geometry.image import LabelMap
from rankreg.io.digest import sha256, stamp
from rankreg.metrics.structures import mean_of, score_structures
from rankreg.workflows.case_list import ListedCase, check_complete
from rankreg.workflows.evaluation import MEASURES
from rankreg.workflows.register import register_to_folder
from rankreg.workflows.segment import segment_to_folder

_RECORD = "case.json"
_TRUTH = {"register": ("fixed_labels", "warped_labels.nii.gz"), "segment": ("labels", "labels.nii.gz")}


def run_case(case: ListedCase, cases_folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Do the work, and return the case's row of the summary."""
    torch.set_num_threads(1)  # cases run side by side; and so results do not depend on the number of workers
    check_complete(case)
    inputs = {name: [stamp(path), sha256(path)] for name, path in _inputs(case, options).items()}
    column, written = _TRUTH[case.task]
    files = {name: path for name, path in case.files.items() if name != column}
    truth = LabelMap.read(case.files[column]) if column in case.files else None
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=cases_folder) as scratch:
        new, place = Path(scratch, "new"), cases_folder / case.folder_name
        work: Any = register_to_folder if case.task == "register" else segment_to_folder
        work(**files, out=new, **options)
        row = _row(json.loads((new / "result.json").read_bytes()))
        if truth is not None and (new / written).exists():
            scores = score_structures(truth, LabelMap.read(new / written))
            row |= {measure: mean_of(scores, measure) for measure in MEASURES}
            row["missed_or_spurious"] = sum(score.status != "found" for score in scores)
        (new / _RECORD).write_text(
            json.dumps({"format": 1, "inputs": inputs, "options": _settings(options), "row": row})
        )
        if place.exists():
            shutil.move(place, Path(scratch, "old"))
        new.rename(place)
    return row


def finished_row(case: ListedCase, cases_folder: Path, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """The row of a case that was done from these inputs and options. Files may have been touched or moved."""
    try:
        record = json.loads((cases_folder / case.folder_name / _RECORD).read_bytes())
        inputs, before = _inputs(case, options), record["inputs"]
        if inputs.keys() != before.keys() or record["options"] != _settings(options):
            return None
        same = (stamp(path) == before[name][0] or sha256(path) == before[name][1] for name, path in inputs.items())
        return record["row"] if all(same) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _inputs(case: ListedCase, options: Mapping[str, Any]) -> dict[str, str]:
    return case.files | ({"model": options["model"]} if "model" in options else {})


def _settings(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in ("model", "device")}


def _row(result: Mapping[str, Any]) -> dict[str, Any]:
    row = {"status": "doubtful" if result["probably_failed"] else "ok", "message": "; ".join(result["doubts"])}
    if "volumes" in result:
        size = "volume_ml" if "volume_ml" in result["volumes"][0] else "area_mm2"
        return (
            row
            | {"confidence": result["confidence"]}
            | {f"{size}_{each['label']}": each[size] for each in result["volumes"]}
        )
    measures = {"correlation": result["correlation"]["after"], "overlap": result["overlap"]}
    return row | measures | {f"jacobian_{end}": result["jacobian"][end] for end in ("min", "max")}
