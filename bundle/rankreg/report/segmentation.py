"""The report of a segmentation."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from rankreg.io.segments import colour_of
from rankreg.report.methods import methods_of
from rankreg.report.page import page, table
from rankreg.report.view import View
from rankreg.report.viewer import viewer

_LEGEND = "A label's confidence is an estimate of its Dice, from how well the atlases agree with it."
_SWATCH = Markup(
    '<button class="swatch" title="Show" data-label="{}" style="background: rgb({:.0f} {:.0f} {:.0f})"></button>'
)


def segmentation_page(target: str, view: View, summary: Mapping[str, Any]) -> str:
    """`target` is the image's name, and `summary` is what result.json holds."""
    atlases = summary["atlases"]
    facts = {
        "Target": target,
        "Method": f"{len(atlases)} atlases and {summary['fusion']} fusion, in {summary['seconds']:.2f} s",
        "Confidence": f"{summary['confidence']:.2f}",
    }
    sections = {
        "Labels": viewer(view),
        "Volumes": _volumes_table(summary["volumes"]),
        "Atlases, best first": table(["Atlas", "Local correlation"], (atlas.values() for atlas in atlases)),
    }
    doubts, methods = summary["doubts"], methods_of(summary)
    return page("Segmentation report", facts, sections, _LEGEND, doubts, summary["notes"], methods)


def _volumes_table(volumes: Sequence[Mapping[str, Any]]) -> Markup:
    """`volumes` has a row for each label, in order. A click on its colour shows the label in the viewer."""
    titles = (title.capitalize().replace("_ml", ", mL").replace("_mm2", ", mm²") for title in volumes[0])
    rows = []
    for index, row in enumerate(volumes):
        swatch = _SWATCH.format(index + 1, *(255 * part for part in colour_of(index)))
        rows.append([swatch, *row.values()])
    return table(["Show", *titles], rows)
