"""The report of a group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rankreg.geometry.image import Image
from rankreg.preprocessing.scan import Scan
from rankreg.registration.solution import Solution
from rankreg.registration.stages.template import mean_scan
from rankreg.report.methods import methods_of
from rankreg.report.page import chart, page, table
from rankreg.report.stills import picture, still
from rankreg.report.view import Layer, View
from rankreg.report.viewer import viewer

_MOST_VIEWED, _MOST_PICTURED = 3, 50  # members
_LEGEND = "A member's picture shows the template's edges on it. The viewer holds the members that fit worst."


def group_page(
    template: Image,
    members: Sequence[Image],
    scans: Sequence[Scan],
    solutions: Sequence[Solution],
    summary: Mapping[str, Any],
) -> str:
    """`scans` are the members', and `summary` is what result.json holds."""
    names, measures = zip(*summary["members"].items(), strict=True)
    progress = np.array([member["correlation_by_round"] for member in measures])
    fixed = Layer.of("Template", [template], scans[0].hounsfield)
    viewed: list[Layer] = []
    rows: list[list[object]] = []
    for n in np.argsort(progress[:, -1], kind="stable").tolist():
        shown = None
        if len(rows) < _MOST_PICTURED:
            layer = Layer.of(names[n], [solutions[n].transform.warp(members[n])], scans[n].hounsfield)
            shown = picture(still(View(fixed, [layer], "edges")), "jpeg", names[n])
            if len(viewed) < _MOST_VIEWED:
                viewed.append(layer)
        ratios = "{min:.2f} to {max:.2f}".format(**measures[n]["jacobian"])
        rows.append([names[n], shown, *progress[n, [0, -1]].tolist(), ratios])
    before = mean_scan(scans, [solution.before for solution in solutions], template.grid)
    viewed.append(Layer.of("The mean before registration", [Image(before.values[0, 0], before.grid)]))
    rounds = range(progress.shape[1])
    sections = {
        "The template": viewer(View(fixed, viewed, "fixed")),
        "All members, worst first": table(["Member", "Picture", "Correlation before", "After", "Volume ratio"], rows),
        "Convergence": chart("Mean local correlation", "rounds done", rounds, progress.mean(0).tolist()),
    }
    facts = {"Members": len(names), "Time": f"{summary['seconds']:.2f} s"}
    return page("Group report", facts, sections, _LEGEND, summary["doubts"], summary["notes"], methods_of(summary))
