"""The parts of a page. All text is escaped, unless it is `Markup` that a template made."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from rankreg.report.methods import Methods

_CHART = {"width": 320, "height": 150, "left": 56, "top": 24}


@functools.cache
def _asset(name: str) -> Markup:
    """A script or a style sheet, which goes into the page as it is."""
    return Markup(resources.files(__package__).joinpath("templates", name).read_text("utf-8"))


def _cell_text(value: object) -> object:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["asset"] = _asset
_TEMPLATES.filters["cell_text"] = _cell_text


def rendered(template: str, **values: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))


def page(
    title: str,
    facts: Mapping[str, object],
    sections: Mapping[str, Markup],
    legend: str = "",
    doubts: Sequence[str | Mapping[str, Any]] = (),
    notes: Sequence[str] = (),
    methods: Methods | None = None,
) -> str:
    """A doubt is a line of text, or one of the "findings" of result.json."""
    parts = {"facts": facts, "sections": sections, "legend": legend, "doubts": doubts, "notes": notes}
    return str(rendered("page.html", title=title, methods=methods, **parts))


def table(titles: Iterable[object], rows: Iterable[Iterable[object]], kind: str = "data") -> Markup:
    """A "data" table sorts by the column whose title is clicked. A table of "pictures" does not."""
    return rendered("table.html", titles=titles, rows=rows, kind=kind)


def chart(title: str, along: str, x: Sequence[float], y: Sequence[float]) -> Markup:
    """A line, with the ends of both axes labelled."""
    across = _CHART["width"] * (np.array(x) - min(x)) / (max(x) - min(x) or 1)
    down = _CHART["height"] * (max(y) - np.array(y)) / (max(y) - min(y) or 1)
    line = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, down, strict=True))
    ends = {"first": f"{min(x):g}", "last": f"{max(x):g}", "low": f"{min(y):.3g}", "high": f"{max(y):.3g}"}
    return rendered("chart.html", title=title, along=along, line=line, **ends, **_CHART)
