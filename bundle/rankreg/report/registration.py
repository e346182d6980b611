"""The report of one registration."""

import html
import string
from collections.abc import Mapping, Sequence
from importlib import resources

import numpy as np
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.registration.scan import Scan
from rankreg.report.planes import Plane, blend, diverging, grey, mesh, outlined, planes_of


def registration_page(
    fixed: Scan,
    moving: Scan,
    before: Transform,
    after: Transform,
    jacobian: Tensor,
    labels: LabelMap | None,
    facts: Mapping[str, str],
    notes: Sequence[str],
) -> str:
    """`labels` are the moving image's. `facts` and `notes` are shown as text, whatever they hold."""
    still = Transform.linear(after.fixed, after.fixed)
    classes = None if labels is None else labels.classes[None, None].float()
    rows = []
    for plane in planes_of(after.fixed):
        target = _cut(still, fixed.values[:, :1], fixed.grid, plane)
        start, end = (_cut(transform, moving.values[:, :1], moving.grid, plane) for transform in (before, after))
        shown = grey(target)
        if labels is not None and classes is not None:
            shown = outlined(shown, _cut(after, classes, labels.grid, plane, nearest=True).astype(int))
        ratio = still.pull(jacobian[None, None], after.field_grid, plane.grid)[0, 0, 0].cpu().numpy()
        figures = [
            plane.figure(shown),
            plane.figure(grey(end)),
            plane.figure(blend(target, start)),
            plane.figure(blend(target, end)),
            plane.figure(diverging(ratio), mesh(after.field_on(plane.grid)[0, 1:, 0].double().cpu().numpy())),
        ]
        rows.append(f"<tr><th>{plane.name}</th>{''.join(f'<td>{figure}</td>' for figure in figures)}</tr>")
    template = string.Template(resources.files(__package__).joinpath("registration.html").read_text("utf-8"))
    return template.substitute(
        notes="".join(f'<p class="note">{html.escape(note)}</p>' for note in notes),
        facts="".join(f"<dt>{html.escape(name)}</dt><dd>{html.escape(text)}</dd>" for name, text in facts.items()),
        outlines="" if labels is None else ", with warped labels",
        rows="\n".join(rows),
    )


def _cut(transform: Transform, volume: Tensor, grid: Grid, plane: Plane, nearest: bool = False) -> np.ndarray:
    values, inside = transform.pull(volume, grid, plane.grid, nearest)[0, :, 0].cpu().numpy()
    return values * inside
