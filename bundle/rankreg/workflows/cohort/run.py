"""Registration, segmentation or motion correction of every case in a list, with resume and one summary."""

import contextlib
import errno
import functools
import inspect
import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import rankreg
from rankreg.devices import choose_device
from rankreg.errors import InputError, count_of, one_line, unknown
from rankreg.fusion.rules import RULES
from rankreg.io import switch
from rankreg.io.atomic import write_text
from rankreg.io.output import check_output, clear_partial, held, staged_output
from rankreg.io.paths import FilePath, path_of
from rankreg.io.tables import write_table
from rankreg.networks.checkpoint import model_file
from rankreg.report.cohort import Case, cohort_page
from rankreg.workflows.cohort.bids import derivative_names, read_bids, write_derivatives
from rankreg.workflows.cohort.case import finished, run_case
from rankreg.workflows.cohort.case_list import ListedCase, read_cases
from rankreg.workflows.cohort.workers import run_jobs
from rankreg.workflows.inputs import solver_for
from rankreg.workflows.motion.run import check_options, correct_motion
from rankreg.workflows.register.run import register
from rankreg.workflows.segment.atlases import list_atlases
from rankreg.workflows.segment.run import segment

_MARKER = "cohort.json"
_SUMMARIES = ("index.html", "summary.csv", _MARKER)
_FUNCTIONS: dict[str, Any] = {"register": register, "segment": segment, "motion": correct_motion}
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_log = logging.getLogger("rankreg")


def run_cohort(
    cases: FilePath,
    out: FilePath,
    *,
    atlases: FilePath | None = None,
    fixed: str | None = None,
    moving: str | None = None,
    target: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Work through a CSV file or a BIDS folder, and return the rows of summary.csv. Called again, it resumes.

    Args:
        atlases: the atlas folder, for a list of targets.
        fixed, moving, target: which scans of a BIDS folder are meant, such as "T1w". `fixed` may be a template's path.
        workers: local processes; by default one for each GPU or, with none, for each core.
        scheduler: the address of a Dask scheduler, whose workers see the same files, in place of local processes.
        overwrite: do again the cases whose inputs or options have changed, or that another version did.
        options: those of `register`, `segment` or `correct_motion`, for every case.
    """
    if path_of(cases).is_dir():
        listed = read_bids(cases, fixed, moving, target, atlases)
    elif fixed or moving or target:
        raise InputError(f"{cases}: names its own scans; --fixed, --moving and --target are for a BIDS folder")
    else:
        listed = read_cases(cases, atlases)
    folder, plan = path_of(out).absolute(), options.get("plan")
    options = _checked(listed[0].task, options)
    if scheduler is not None and workers is not None:
        raise InputError("a scheduler brings its own workers, so --workers would have no effect")
    if atlases is not None:
        list_atlases(atlases)
    workers, gpus = (0, 0) if scheduler else _local_workers(workers, options.get("device"))
    names = [*derivative_names(listed), *_SUMMARIES]
    inputs = [cases, plan, *(path for case in listed for path in case.files.values())]
    with held(folder), contextlib.ExitStack() as stack:
        check_output(folder, ["cases", *names], True, inputs)
        _prepare(folder)
        stack.callback(clear_partial, folder / "cases")  # what killed workers leave
        rows = _finished_rows(listed, folder, options, overwrite)
        waiting = [case for case in listed if case.id not in rows]
        work = functools.partial(run_case, cases_folder=folder / "cases", options=options)
        with contextlib.closing(run_jobs(work, waiting, workers, scheduler, gpus)) as finishing:
            for case, future in tqdm(finishing, "cases", len(listed), initial=len(rows), unit="case", disable=None):
                rows[case.id] = _outcome(case, future, folder)
        summary = _with_own_columns(listed, rows)
        with staged_output(folder, names, overwrite=True) as scratch:
            write_text(scratch / "index.html", _index(listed, summary, folder))
            write_table(scratch / "summary.csv", summary)
            shutil.copyfile(folder / _MARKER, scratch / _MARKER)
            if listed[0].derivatives:
                done = [case for case in listed if rows[case.id]["status"] != "failed"]
                write_derivatives(scratch, done, folder / "cases", cases)
    return summary


def _local_workers(workers: int | None, device: str | None) -> tuple[int, int]:
    """How many processes there are, and how many GPUs they are dealt out over."""
    gpus = torch.cuda.device_count() if str(device or "cuda") == "cuda" and torch.cuda.is_available() else 0
    if gpus:
        return count_of("workers", workers, gpus), gpus
    on_cpu = choose_device(device).type == "cpu"
    return count_of("workers", workers, torch.get_num_threads() if on_cpu else 1), 0


def _prepare(folder: Path) -> None:
    """Mark the folder as a cohort's, and clear what a killed run left."""
    if not (folder / _MARKER).exists():
        with staged_output(folder, [_MARKER], overwrite=False) as scratch:
            (scratch / _MARKER).write_text(json.dumps({"format": 1}))
    (folder / "cases").mkdir(exist_ok=True)
    clear_partial(folder / "cases")
    for stage in folder.glob(f"cases/*/{switch.STAGE}"):
        switch.settle(stage.parent)


def _finished_rows(
    listed: Sequence[ListedCase], folder: Path, options: Mapping[str, Any], overwrite: bool
) -> dict[str, dict[str, Any]]:
    """The rows of the cases that need no work. Without `overwrite`, a case that would be replaced is refused."""
    unlisted = {path.parent.name for path in folder.glob("cases/*/case.json")} - {case.folder_name for case in listed}
    if unlisted and not overwrite:
        raise InputError(f"{folder}: holds case {min(unlisted)} of another list; pass --overwrite for a new summary")
    rows, older, unchecked = {}, set(), []
    for case in listed:
        done = finished(case, folder / "cases", options)
        if done is None:
            if (folder / "cases" / case.folder_name / "result.json").exists() and not overwrite:
                advice = "pass --overwrite to redo it"
                raise InputError(f"{folder}: case {case.id} was done from other inputs or options; {advice}")
        elif done.missing or done.version == rankreg.__version__ or not overwrite:
            rows[case.id] = done.row | {"rankreg": done.version}
            older |= {done.version} - {rankreg.__version__}
            unchecked += done.missing
    if unchecked:
        _log.warning(f"{unchecked[0]} and {len(unchecked) - 1} more inputs cannot be found; their cases are kept")
    if older:
        _log.warning(f"{folder}: keeps cases of rankreg {', '.join(sorted(older))}; --overwrite does them again")
    return rows


def _with_own_columns(listed: Sequence[ListedCase], rows: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The list's other columns come last. One that is named like a result gets "list_" before it."""
    taken = {"id", *(column for row in rows.values() for column in row)}
    summary = []
    for case in listed:
        own = {f"list_{title}" if title.casefold() in taken else title: cell for title, cell in case.columns.items()}
        summary.append({"id": case.id, **rows[case.id], **own})
    return summary


def _checked(task: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A bad option should stop the cohort at once, and not fail each of its cases."""
    known = inspect.signature(_FUNCTIONS[task]).parameters
    chosen = {name: value for name, value in options.items() if value is not None and (name, value) != ("refine", True)}
    if strange := sorted(chosen.keys() - known.keys()):
        raise InputError(f"the option '{strange[0]}' is not one for the cases of `rankreg {task}`")
    if task == "motion":
        check_options(**{name: chosen.get(name) for name in inspect.signature(check_options).parameters})
        return chosen
    if chosen.get("fusion", "vote") not in RULES:
        raise unknown("fusion", chosen["fusion"], RULES)
    count_of("most_atlases", chosen.get("most_atlases"), 1)
    named: dict[str, Any] = {
        name: chosen.get(name) for name in ("transform", "preset", "metric", "subjects", "contrast")
    }
    plan = solver_for(
        chosen.get("model"), chosen.get("refine", True), choose_device("cpu"), chosen.get("plan"), **named
    ).plan
    chosen |= {"plan": json.loads(json.dumps(plan.as_dict()))} if plan else {}
    return chosen | ({"model": str(model_file(chosen["model"]).absolute())} if "model" in chosen else {})


def _outcome(case: ListedCase, future: "Future[dict[str, Any]]", folder: Path) -> dict[str, Any]:
    error = future.exception()
    if error is None:
        return future.result() | {"rankreg": rankreg.__version__}
    if isinstance(error, OSError) and error.errno in _DISK_FULL:
        raise OSError(error.errno, "the disk is full; finished cases are kept, so make room and run this again")
    if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
        message = "its worker died each time; it may have run out of memory, so try fewer workers"
    else:
        message = one_line(error) if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {error}"
    if (folder / "cases" / case.folder_name / "result.json").exists():
        message += "; its folder still holds the result of earlier inputs or options"
    _log.warning(f"Case {case.id} failed: {message}")
    return {"status": "failed", "message": message}


def _index(listed: Sequence[ListedCase], summary: Sequence[Mapping[str, Any]], folder: Path) -> str:
    pairs = zip(listed, summary, strict=True)
    return cohort_page([Case(row, folder / "cases" / case.folder_name, case.files.get("fixed")) for case, row in pairs])
