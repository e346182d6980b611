"""The parts of a page. All text is escaped, unless it is marked as `Html`."""

import html
import string
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from urllib.parse import quote

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _TOP = 320, 150, 56, 24
_LONG_TEXT = 24  # characters


class Html(str):
    """Markup that was built here, and holds no unescaped text."""


def escaped(value: object) -> str:
    if isinstance(value, Html):
        return value
    return html.escape("" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value))


def page(
    title: str,
    facts: Mapping[str, object],
    sections: Mapping[str, Html],
    legend: str = "",
    doubts: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> str:
    messages = [f'<p class="doubt">Probably failed: {escaped(doubt)}</p>' for doubt in doubts]
    messages += [f'<p class="note">{escaped(note)}</p>' for note in notes]
    return string.Template(resources.files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escaped(title),
        messages="".join(messages),
        facts="".join(f"<dt>{escaped(name)}</dt><dd>{escaped(value)}</dd>" for name, value in facts.items()),
        body="\n".join(f"<h2>{escaped(heading)}</h2>\n{content}" for heading, content in sections.items()),
        legend=escaped(legend),
    )


def table(titles: Iterable[object], rows: Iterable[Iterable[object]], kind: str = "data") -> Html:
    lines = ["".join(f"<th>{escaped(title)}</th>" for title in titles)]
    lines += ["".join(map(_cell, row)) for row in rows]
    return Html(f'<table class="{kind}">' + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table>")


def _cell(value: object) -> str:
    """Only long text may break within a word. A number split over two lines would be misread."""
    is_long = not isinstance(value, Html) and len(escaped(value)) > _LONG_TEXT
    return f"""<td{' class="long"' * is_long}>{escaped(value)}</td>"""


def link(text: str, relative_path: str) -> Html:
    return Html(f'<a href="./{quote(relative_path, errors="replace")}">{escaped(text)}</a>')


def chart(title: str, along: str, x: Sequence[float], y: Sequence[float]) -> Html:
    """A line, with the ends of both axes labelled."""
    (left, right), (low, high) = ((min(values), max(values)) for values in (x, y))
    across = _LEFT + _WIDTH * (np.array(x) - left) / (right - left or 1)
    down = _TOP + _HEIGHT * (high - np.array(y)) / (high - low or 1)
    foot, middle = _TOP + _HEIGHT, _LEFT + _WIDTH / 2
    labels = [(middle, 8, title), (middle, foot + 16, along), (_LEFT, foot + 16, f"{left:g}")]
    labels += [(_LEFT + _WIDTH, foot + 16, f"{right:g}"), (26, _TOP, f"{high:.3g}"), (26, foot, f"{low:.3g}")]
    line = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, down, strict=True))
    return Html(
        f'<svg class="chart" width="{_LEFT + _WIDTH + 24}" height="{foot + 28}" role="img">'
        f'<path class="axes" d="M{_LEFT},{_TOP} V{foot} h{_WIDTH}"/><path d="M{line}"/>'
        + "".join(f'<text x="{a}" y="{b}">{escaped(text)}</text>' for a, b, text in labels)
        + "</svg>"
    )
