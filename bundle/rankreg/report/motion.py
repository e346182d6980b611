"""The report of a motion correction."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
from markupsafe import Markup

from rankreg.geometry.grid import Grid
from rankreg.geometry.intensity import useful_range
from rankreg.geometry.stack import Stack
from rankreg.metrics.motion import PARAMETERS
from rankreg.registration.stages.frames import sampled
from rankreg.report.methods import methods_of
from rankreg.report.page import chart, page, table
from rankreg.report.planes import cut, planes_of
from rankreg.report.stills import picture
from rankreg.report.view import View
from rankreg.report.viewer import viewer

Rows = Sequence[Mapping[str, Any]]

_MOST_FILMED, _MOST_CUT, _MOST_CHARTED = 40, 220, 8  # frames, frames and labels; they keep the page small
_FRAME_MS, _PIXELS = 150, 220
_TOWARDS = {"x": "left-right", "y": "back-front", "z": "foot-head"}
_CURVES = {
    "volume_ml": "volume, ml",
    "radial_strain": "radial strain",
    "circumferential_strain": "circumferential strain",
}
_LEGEND = (
    "A position-time cut shows one line of the image in every frame, with time running to the right. "
    "Motion makes its stripes jagged; once it is corrected they run straight."
)


def motion_page(
    series: Stack, corrected: Stack, view: View, motion: Rows, volumes: Rows, summary: Mapping[str, Any]
) -> str:
    """`motion` and `volumes` are the rows of their tables, and `summary` is what result.json holds."""
    frames = sampled(len(series.frames), _MOST_CUT)
    ranges = np.array([useful_range(series.frames[frame].values) for frame in frames])
    window = ranges[:, 0].min(), ranges[:, 1].max()
    planes, films, cuts = list(planes_of(corrected.grid)), [], []
    for plane in planes:
        before, after = (_pictures(plane.pixels(_PIXELS), stack, frames, window) for stack in (series, corrected))
        filmed = sampled(len(frames), _MOST_FILMED)
        films.append(_film(np.concatenate([before[filmed], after[filmed]], 2), "before and after"))
        column = _liveliest_column(before, after)
        cuts.append(_cut(before[:, :, column], "before") + " " + _cut(after[:, :, column], "after"))
    titles = [f"{plane.name}, before and after" for plane in planes]
    sections = {
        "Motion": _motion_charts(motion),
        "The frame that moved most": viewer(view),
        "Position and time": table(titles, [cuts], "pictures"),
        "The series as a film": table(titles, [films], "pictures"),
    }
    if volumes:
        sections["Volume and strain"] = _label_charts(volumes)
    facts = {
        "Series": series.name,
        "Frames": summary["frames"],
        "Motion": summary["measurements"]["motion"],
        "Framewise displacement": "mean {mean_framewise_displacement_mm:.2f} mm, "
        "at most {max_framewise_displacement_mm:.2f} mm".format(**summary),
        "Correlation of neighbouring frames": "{correlation_before:.3f} before, {correlation_after:.3f} after".format(
            **summary
        ),
        "Time": f"{summary['seconds']:.2f} s",
    }
    return page("Motion report", facts, sections, _LEGEND, summary["doubts"], summary["notes"], methods_of(summary))


def _motion_charts(motion: Rows) -> Markup:
    frames = range(len(motion))
    displacements = [row["framewise_displacement"] for row in motion[1:]]
    charts = [chart("Framewise displacement, mm", "frame", frames[1:], displacements), Markup("<br>")]
    for name in PARAMETERS:
        curve, axis = np.array([row[name] for row in motion]), _TOWARDS[name[-1]]
        if name.startswith("rot"):
            title, curve = f"Turn about the {axis} axis, degrees", np.degrees(curve)
        else:
            title = f"Shift along the {axis} axis, mm"
        if curve.any():  # a single slice cannot leave its plane
            charts.append(chart(title, "frame", frames, curve.tolist()))
    return Markup().join(charts)


def _label_charts(volumes: Rows) -> Markup:
    lines = []
    for label in list(dict.fromkeys(row["label"] for row in volumes))[:_MOST_CHARTED]:
        rows = [row for row in volumes if row["label"] == label]
        charts = [
            chart(f"{rows[0]['name']}: {title}", "frame", range(len(rows)), [row[column] for row in rows])
            for column, title in _CURVES.items()
        ]
        lines.append(Markup().join(charts))
    return Markup("<br>").join(lines)


def _pictures(pixels: Grid, stack: Stack, frames: Sequence[int], window: tuple[float, float]) -> np.ndarray:
    """Grey levels (frame, row, column). All frames share one window, so a change of contrast shows."""
    return np.stack([(255 * cut(stack.frames[frame], pixels, window)).astype(np.uint8) for frame in frames])


def _liveliest_column(before: np.ndarray, after: np.ndarray) -> int:
    """Where the correction has changed most, within the middle half of the picture."""
    margin = before.shape[2] // 4
    change = abs(before.astype(np.int16) - after).sum((0, 1))
    return margin + int(change[margin : len(change) - margin].argmax())


def _cut(lines: np.ndarray, title: str) -> Markup:
    return _film(lines.T.repeat(_MOST_CUT // len(lines), 1)[None], f"position and time, {title}")


def _film(pictures: np.ndarray, title: str) -> Markup:
    """An animated PNG, which plays with no script. One picture is a still."""
    first, *others = map(PIL.Image.fromarray, pictures)
    png = io.BytesIO()
    first.save(png, "png", save_all=True, append_images=others, duration=_FRAME_MS, compress_level=3)
    return picture(png.getvalue(), "png", title)
