"""The report of a group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rankreg.metrics.jacobian import jacobian_determinant
from rankreg.preprocessing.scan import Scan
from rankreg.registration.solution import Solution
from rankreg.registration.stages.template import mean_scan
from rankreg.report.page import chart, page, table
from rankreg.report.planes import grey, planes_of
from rankreg.report.registration import COLUMNS, LEGEND, comparison

_MOST_PICTURED = 12


def group_page(template: Scan, scans: Sequence[Scan], solutions: Sequence[Solution], summary: Mapping[str, Any]) -> str:
    """`summary` is what result.json holds."""
    planes, (names, members) = list(planes_of(template.source)), zip(*summary["members"].items(), strict=True)
    before = mean_scan(scans, [solution.before for solution in solutions], template.source)
    means = [
        [title, *(plane.figure(grey(plane.cut(mean.values, mean.grid))) for plane in planes)]
        for title, mean in (("Before", before), ("After", template))
    ]
    progress = np.array([member["correlation_by_round"] for member in members])
    target, rows = planes[0].cut(template.values, template.grid), []
    pictures: list[list[str]] = []
    for n in np.argsort(progress[:, -1], kind="stable").tolist():
        rows.append(
            [names[n], *progress[n, [0, -1]].tolist(), "{min:.2f} to {max:.2f}".format(**members[n]["jacobian"])]
        )
        if len(pictures) < _MOST_PICTURED:
            start, end = solutions[n].before, solutions[n].transform
            pictures.append([names[n], *comparison(planes[0], target, scans[n], start, end, jacobian_determinant(end))])
    sections = {
        "The mean of all members": table(["", *(plane.name for plane in planes)], means, "pictures"),
        "The members that fit worst": table(["", *COLUMNS], pictures, "pictures"),
        "Convergence": chart(
            "Mean local correlation", "rounds done", range(progress.shape[1]), progress.mean(0).tolist()
        ),
        "All members, worst first": table(["Member", "Correlation before", "After", "Volume ratio"], rows),
    }
    facts, legend = (
        {"Members": len(names), "Time": f"{summary['seconds']:.2f} s"},
        f"The template is the fixed image. {LEGEND}",
    )
    return page("Group report", facts, sections, legend, summary["doubts"], summary["notes"])
