"""The report of a training run."""

from collections.abc import Mapping, Sequence

from rankreg.report.page import Html, chart, page
from rankreg.report.registration import LEGEND

_CURVES = {"loss": "Training loss", "dice": "Validation Dice", "correlation": "Validation local correlation"}


def training_page(facts: Mapping[str, object], log: Sequence[Mapping[str, float]], pair: str, pictures: Html) -> str:
    curves = ""
    for name, title in _CURVES.items():
        if rows := [row for row in log if name in row]:
            curves += chart(title, "steps", [row["step"] for row in rows], [row[name] for row in rows])
    return page("Training report", facts, {"Convergence": Html(curves), f"At the last step: {pair}": pictures}, LEGEND)
