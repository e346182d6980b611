"""The report of a registration."""

from collections.abc import Mapping
from typing import Any

from rankreg.report.methods import methods_of
from rankreg.report.page import chart, page
from rankreg.report.view import View
from rankreg.report.viewer import viewer

_LEGEND = '"Before" follows the headers, or matches the centres of scans that lie apart.'


def registration_page(fixed: str, moving: str, view: View, summary: Mapping[str, Any]) -> str:
    """`fixed` and `moving` are the images' names, and `summary` is what result.json holds."""
    kind = summary["plan"]["transform"] if summary["plan"] else "network alone"
    facts = {
        "Fixed": fixed,
        "Moving": moving,
        "Transform": f"{kind}, in {summary['seconds']:.2f} s",
        "Found": _in_words(summary, are_sections=len(view.fixed.channels) == 3),
        "Local correlation": "{before:.2f} before, {after:.2f} after".format(**summary["correlation"]),
        "Overlap": f"{summary['overlap']:.0%} of the fixed image, weighted towards its middle",
        "Volume ratio": "{min:.2f} to {max:.2f}".format(**summary["jacobian"]),
    }
    progress = summary["correlation"]["by_level"]
    convergence = chart("Local correlation", "levels done", range(len(progress)), progress)
    sections = {"Alignment": viewer(view), "Convergence": convergence}
    doubts, methods = summary["findings"], methods_of(summary)
    return page("Registration report", facts, sections, _LEGEND, doubts, summary["notes"], methods)


def _in_words(summary: Mapping[str, Any], are_sections: bool) -> str:
    subjects = {"same": "one patient", "different": "two sections" if are_sections else "two people"}.get(
        summary["subjects"]
    )
    contrast = {"same": "one contrast", "different": "two contrasts"}.get(summary["contrast"])
    motions = {"rigid": "no deformation", "smooth": "a smooth deformation", "free": "a free deformation"}
    motion = motions.get((summary["measurements"] or {}).get("motion", ""))
    return ", ".join(part for part in (subjects, contrast, motion) if part) or "nothing was measured"
