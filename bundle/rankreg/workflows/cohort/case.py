"""One case of a cohort. Its folder appears whole, and says what it was made from."""

import dataclasses
import json
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

import rankreg
from rankreg.devices import choose_device
from rankreg.errors import InputError
from rankreg.geometry.image import LabelMap
from rankreg.io.digest import sha256, stamp
from rankreg.io.manifest import add_to_manifest, read_manifest
from rankreg.io.output import staged_output
from rankreg.metrics.structures import mean_of, score_structures
from rankreg.registration.plan import Plan
from rankreg.report.cohort import PREVIEWS, write_previews
from rankreg.workflows.cohort.case_list import ListedCase, check_complete
from rankreg.workflows.evaluate.result import MEASURES
from rankreg.workflows.motion.result import OUTPUTS as OF_MOTION
from rankreg.workflows.motion.run import motion_to_folder
from rankreg.workflows.register.result import OUTPUTS as OF_REGISTER
from rankreg.workflows.register.run import register_to_folder
from rankreg.workflows.segment.result import OUTPUTS as OF_SEGMENT
from rankreg.workflows.segment.run import segment_to_folder

_RECORD = "case.json"
_OUTPUTS = (_RECORD, *PREVIEWS, *OF_MOTION, *OF_SEGMENT, *OF_REGISTER)
_WORK: dict[str, Any] = {"register": register_to_folder, "segment": segment_to_folder, "motion": motion_to_folder}
_OF_A_SERIES = (
    *("frames", "mean_framewise_displacement_mm", "max_framewise_displacement_mm"),
    *("correlation_before", "correlation_after"),
)
_TRUTH = {"register": ("fixed_labels", "warped_labels.nii.gz"), "segment": ("labels", "labels.nii.gz")}


@dataclasses.dataclass(frozen=True)
class Finished:
    """A case that was done from the list's inputs and options, as far as can be told."""

    row: dict[str, Any]
    version: str
    missing: list[str]  # inputs that cannot be found now, as on a drive that is offline


def run_case(case: ListedCase, cases_folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Do the work, and return the case's row of the summary."""
    torch.set_num_threads(1)  # cases run side by side; and so results do not depend on the number of workers
    check_complete(case)
    inputs = {name: [stamp(path), sha256(path), path] for name, path in _inputs(case, options).items()}
    column, written = _TRUTH.get(case.task, ("", ""))
    files: dict[str, Any] = {name: path for name, path in case.files.items() if name != column}
    if files.get("reference", "").isdigit():  # a frame's number
        files["reference"] = int(files["reference"])
    truth = LabelMap.read(case.files[column]) if column in case.files else None
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=cases_folder) as scratch:
        new = Path(scratch, "new")
        done = _WORK[case.task](**files, out=new, **{"device": choose_device(), **options})
        previews = _previews(case, done, new)
        row = _row(json.loads((new / "result.json").read_bytes()))
        if truth is not None and (new / written).exists():
            scores = score_structures(truth, LabelMap.read(new / written))
            row |= {measure: mean_of(scores, measure) for measure in MEASURES}
            row["missed_or_spurious"] = sum(score.status != "found" for score in scores)
        record = {"format": 1, "rankreg": rankreg.__version__, "inputs": inputs, "options": _settings(options)}
        (new / _RECORD).write_text(json.dumps(record | {"row": row}))
        add_to_manifest(new, [_RECORD, *previews])
        _move_into_place(new, cases_folder / case.folder_name)
    return row


def _previews(case: ListedCase, done: Any, folder: Path) -> list[str]:
    """The names of the files that the cohort's page shows. A fault in them never costs the result."""
    try:
        write_previews(folder, done.view(), for_mean=case.task == "register")
    except Exception as error:
        logging.getLogger("rankreg").warning(f"Case {case.id} has no picture ({type(error).__name__}: {error})")
    return [name for name in PREVIEWS if (folder / name).exists()]


def _move_into_place(new: Path, place: Path) -> None:
    if not place.exists():
        new.rename(place)
        return
    with staged_output(place, _OUTPUTS, overwrite=True) as scratch:
        for name in read_manifest(new):
            (scratch / name).parent.mkdir(exist_ok=True)
            (new / name).rename(scratch / name)


def finished(case: ListedCase, cases_folder: Path, options: Mapping[str, Any]) -> Finished | None:
    """None if the case is not done, or was done from other inputs or options. Files may have been touched or moved."""
    try:
        record = json.loads((cases_folder / case.folder_name / _RECORD).read_bytes())
        inputs, before = _inputs(case, options), record["inputs"]
        if inputs.keys() != before.keys() or _settings(record["options"]) != _settings(options):
            return None
        missing = []
        for name, path in inputs.items():
            old_stamp, old_hash, old_path = [*before[name], path][:3]  # version 0.3 kept no path
            new_stamp = stamp(path)
            if new_stamp is None and old_stamp is not None and path == old_path:
                missing.append(path)
            elif new_stamp != old_stamp and sha256(path) != old_hash:
                return None
        return Finished(record["row"], record.get("rankreg", "0.3.0"), missing)
    except (OSError, InputError, ValueError, KeyError, TypeError):
        return None


def _inputs(case: ListedCase, options: Mapping[str, Any]) -> dict[str, str]:
    return case.files | ({"model": options["model"]} if "model" in options else {})


def _settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that shape a result, with a plan in today's format."""
    settings = {name: value for name, value in options.items() if name not in ("model", "device")}
    if "plan" in settings:
        settings["plan"] = Plan.read(settings["plan"]).as_dict()
    return json.loads(json.dumps(settings))


def _row(record: Mapping[str, Any]) -> dict[str, Any]:
    status = "doubtful" if record["probably_failed"] else "ok"
    row: dict[str, Any] = {"status": status, "message": "; ".join(record["doubts"])}
    if "volumes" in record:
        size = "volume_ml" if "volume_ml" in record["volumes"][0] else "area_mm2"
        row["confidence"] = record["confidence"]
        row |= {f"{size}_{each['label']}": each[size] for each in record["volumes"]}
    elif "frames" in record:
        row |= {key: record.get(key) for key in _OF_A_SERIES}
    elif "correlation" in record:
        row |= {key: record[key] for key in ("subjects", "contrast") if key in record}
        row |= {"correlation": record["correlation"]["after"], "overlap": record["overlap"]}
        row |= {f"jacobian_{end}": record["jacobian"][end] for end in ("min", "max")}
    return row
