"""The page of a cohort, on which its cases are reviewed."""

import collections
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

import rankreg
from rankreg.errors import InputError
from rankreg.geometry.image import Image
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.normalisation import normalised
from rankreg.preprocessing.scan import Scan
from rankreg.report.methods import Methods, methods_of
from rankreg.report.page import page, rendered
from rankreg.report.stills import still
from rankreg.report.view import Layer, View, reduced
from rankreg.report.viewer import viewer

PREVIEWS = _PICTURE, _VOLUME = "preview.jpg", "preview.nii.gz"
_MOST_PREVIEW_VOXELS = 1e6
_MOST_AVERAGED = 500  # cases; more would not change the mean, and each is read whenever the cohort is resumed
_STATUSES = ("failed", "doubtful", "ok")  # worst first
_LEGEND = (
    "Failed cases have no new results. Doubtful ones probably went wrong. The rest are in order of fit. "
    "A picture shows the fixed image's edges on the registered one, or a segmentation's contours. "
    "Overlap is the share of the fixed image that the moving one covers, and is not Dice."
)


class Case(NamedTuple):
    row: Mapping[str, Any]  # of summary.csv
    folder: Path
    fixed: str | None  # the fixed image of a registration


def write_previews(folder: Path, view: View, for_mean: bool) -> None:
    """What the cohort's page needs of a case, so that it need not read whole results."""
    (folder / _PICTURE).write_bytes(still(view))
    if not for_mean:
        return
    layer, grid = view.moving[0], reduced(view.grid, _MOST_PREVIEW_VOXELS).like(view.grid)
    small = Transform.linear(grid, view.grid).warp(layer.channels[0])
    Image(255 * normalised(small.values, layer.window), grid, dtype=np.dtype(np.uint8)).save(folder / _VOLUME)


def cohort_page(cases: Sequence[Case]) -> str:
    done = [case for case in cases if case.row["status"] != "failed"]
    columns = [column for column in dict.fromkeys(key for case in cases for key in case.row) if column != "id"]
    rows = [_line(case, columns) for case in sorted(cases, key=_rank)]
    sections = {"Cases, worst first": rendered("cohort.html", columns=columns, rows=rows)}
    if view := _mean_view(done):
        sections = {"Mean image": viewer(view), **sections}
    facts = {status.capitalize(): sum(case.row["status"] == status for case in cases) for status in _STATUSES}
    return page("Cohort report", facts, sections, _LEGEND, methods=_methods(done))


def _rank(case: Case) -> tuple[int, float]:
    fit = case.row.get("correlation") or case.row.get("correlation_after") or case.row.get("confidence", 0)
    return _STATUSES.index(case.row["status"]), fit


def _line(case: Case, columns: Sequence[str]) -> dict[str, Any]:
    is_done, row = case.row["status"] != "failed", case.row
    address = f"./cases/{quote(case.folder.name, errors='replace')}"
    has_picture = is_done and (case.folder / _PICTURE).exists()
    # A decision is remembered for one result. When a case is done again with another outcome, it is asked for again.
    outcome = (case.folder / _PICTURE).read_bytes() if has_picture else json.dumps(row).encode()
    return {
        "id": row["id"],
        "status": row["status"],
        "outcome": hashlib.sha256(outcome).hexdigest()[:12],
        "report": f"{address}/report.html" if is_done else None,
        "picture": f"{address}/{_PICTURE}" if has_picture else None,
        "cells": [row.get(column) for column in columns],
    }


def _mean_view(cases: Sequence[Case]) -> View | None:
    """The mean of the cases that share the commonest fixed image. Images in different spaces have no mean."""
    by_fixed = collections.defaultdict(list)
    for case in cases:
        if case.fixed and (case.folder / _VOLUME).exists():
            by_fixed[case.fixed].append(case.folder / _VOLUME)
    fixed, previews = max(by_fixed.items(), key=lambda item: len(item[1]), default=("", []))
    if len(previews) < 2:
        return None
    previews = previews[:: -(-len(previews) // _MOST_AVERAGED)]
    try:
        first, target = Image.read(previews[0]), Image.read(fixed)
        total = sum((Image.read(path).values for path in previews[1:]), first.values)
    except (InputError, OSError) as error:  # the cases are kept when the fixed image's drive is offline
        logging.getLogger("rankreg").warning(f"The cohort's page has no mean image: {error}")
        return None
    mean = Layer.of(f"Mean of {len(previews)} cases", [Image(total / (255 * len(previews)), first.grid)])
    return View(Layer.of("Fixed", [target], Scan.of([target]).hounsfield), [mean], "moving")


def _methods(cases: Sequence[Case]) -> Methods | None:
    """Of the first good case that this version did."""
    for case in cases:
        record = case.folder / "result.json"
        if case.row["status"] == "ok" and case.row["rankreg"] == rankreg.__version__ and record.exists():
            methods = methods_of(json.loads(record.read_bytes()))
            methods.add(f"(This describes case {case.row['id']}. Each case's report describes its own.)")
            return methods
    return None
