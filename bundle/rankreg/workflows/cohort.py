"""Registration or segmentation of every case in a list, with resume and one summary."""

import contextlib
import errno
import functools
import inspect
import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from pathlib import Path
from typing import Any

import filelock
import torch
from tqdm import tqdm

from rankreg.devices import choose_device
from rankreg.errors import InputError, count_of, unknown
from rankreg.fusion.rules import RULES
from rankreg.io.atomic import write_text
from rankreg.io.files import FilePath
from rankreg.io.output import check_output
from rankreg.io.tables import write_table
from rankreg.networks.checkpoint import model_file
from rankreg.report.page import link, page, table
from rankreg.workflows.atlases import list_atlases
from rankreg.workflows.case import finished_row, run_case
from rankreg.workflows.case_list import ListedCase, read_cases
from rankreg.workflows.inputs import solver_for
from rankreg.workflows.register import register
from rankreg.workflows.segment import segment
from rankreg.workflows.workers import run_jobs

_OUTPUTS = ("cases", "index.html", "summary.csv", "cohort.json")
_STATUSES = ("failed", "doubtful", "ok")  # worst first
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def run_cohort(
    cases: FilePath,
    out: FilePath,
    *,
    atlases: FilePath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Work through a CSV file of cases, and return the rows of summary.csv. Called again, it goes on where it stopped.

    Args:
        atlases: the atlas folder, for a list of targets.
        workers: local processes; by default one for each core.
        scheduler: the address of a Dask scheduler, whose workers see the same files, in place of local processes.
        overwrite: do again the cases whose inputs or options have changed.
        options: those of `register` or `segment`, for every case.
    """
    listed, folder = read_cases(cases, atlases), Path(out).expanduser().absolute()
    options = _checked(listed[0].task, options)
    if scheduler is None:
        choose_device(options.get("device", "cpu"))
    if atlases is not None:
        list_atlases(atlases)
    workers = count_of("workers", workers, torch.get_num_threads())
    inputs = [cases, *(path for case in listed for path in case.files.values())]
    check_output(folder, _OUTPUTS, overwrite or (folder / "cohort.json").exists(), inputs)
    with _locked(folder):
        rows = {case.id: finished_row(case, folder / "cases", options) for case in listed}
        waiting = [case for case in listed if rows[case.id] is None]
        for case in (case for case in waiting if (folder / "cases" / case.folder_name).exists() and not overwrite):
            raise InputError(
                f"{folder}: case {case.id} was done from other inputs or options; pass --overwrite to redo it"
            )
        unlisted = {path.name for path in folder.glob("cases/[!.]*")} - {case.folder_name for case in listed}
        if unlisted and not overwrite:
            raise InputError(
                f"{folder}: holds case {min(unlisted)} of another list; pass --overwrite to replace its summary"
            )
        work = functools.partial(run_case, cases_folder=folder / "cases", options=options)
        with contextlib.closing(run_jobs(work, waiting, workers, scheduler)) as finishing:  # type: ignore[type-var]
            done = len(listed) - len(waiting)
            for case, future in tqdm(finishing, "cases", len(listed), initial=done, unit="case", disable=None):
                rows[case.id] = _outcome(case, future)
                if future.exception():  # an earlier result, of other inputs, would pass for this one
                    shutil.rmtree(folder / "cases" / case.folder_name, ignore_errors=True)
        summary = [{"id": case.id, **(rows[case.id] or {})} for case in listed]
        write_text(folder / "index.html", _index(listed, summary))
        write_table(folder / "summary.csv", summary)
    return summary


def _checked(task: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A bad option should stop the cohort at once, and not fail each of its cases."""
    known = inspect.signature(register if task == "register" else segment).parameters
    chosen = {name: value for name, value in options.items() if value is not None and (name, value) != ("refine", True)}
    for name in chosen.keys() - known.keys():
        raise InputError(f"the option '{name}' is not one for a list of cases to {task}")
    if chosen.get("fusion", "vote") not in RULES:
        raise unknown("fusion", chosen["fusion"], RULES)
    count_of("most_atlases", chosen.get("most_atlases"), 1)
    named = {name: chosen.get(name) for name in ("transform", "preset", "metric")}
    plan = solver_for(
        chosen.get("model"), chosen.get("refine", True), choose_device("cpu"), chosen.get("plan"), **named
    ).plan
    chosen |= {"plan": json.loads(json.dumps(plan.as_dict()))} if plan else {}
    return chosen | ({"model": str(model_file(chosen["model"]).absolute())} if "model" in chosen else {})


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Hold the folder against a second run, and clear what killed workers left."""

    def clear() -> None:
        for path in (*folder.glob(".partial-*"), *folder.glob("cases/.partial-*")):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)

    if not (folder / "cohort.json").exists():
        write_text(folder / "cohort.json", json.dumps({"format": 1}))
    (folder / "cases").mkdir(exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(f"{folder}: another cohort is running there") from None
    with lock:
        try:
            clear()
            yield
        finally:
            clear()


def _outcome(case: ListedCase, future: "Future[dict[str, Any]]") -> dict[str, Any]:
    error = future.exception()
    if error is None:
        return future.result()
    if isinstance(error, OSError) and error.errno in _DISK_FULL:
        raise OSError(error.errno, "the disk is full; finished cases are kept, so make room and run this again")
    if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
        message = "its worker died each time; it may have run out of memory, so try fewer workers"
    else:
        message = str(error) if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {error}"
    logging.getLogger("rankreg").warning(f"Case {case.id} failed: {message}")
    return {"status": "failed", "message": message}


def _index(cases: Sequence[ListedCase], summary: Sequence[Mapping[str, Any]]) -> str:
    def rank(row: Mapping[str, Any]) -> tuple[int, float]:
        return _STATUSES.index(row["status"]), row.get("correlation", row.get("confidence", 0))

    columns = [column for column in dict.fromkeys(key for row in summary for key in row) if column != "id"]
    lines = [
        [
            case.id if row["status"] == "failed" else link(case.id, f"cases/{case.folder_name}/report.html"),
            *map(row.get, columns),
        ]
        for case, row in sorted(zip(cases, summary, strict=True), key=lambda pair: rank(pair[1]))
    ]
    facts = {status.capitalize(): sum(row["status"] == status for row in summary) for status in _STATUSES}
    legend = (
        "Failed cases have no results. Doubtful ones probably went wrong. The rest are in order of fit. "
        "Overlap is the share of the fixed image that the moving one covers, and is not Dice."
    )
    titles = [column.replace("_", " ") for column in ("id", *columns)]
    return page("Cohort report", facts, {"Cases, worst first": table(titles, lines)}, legend)
