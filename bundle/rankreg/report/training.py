"""The report of a training run."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup

from rankreg.report.page import chart, page

_CURVES = {
    "dice": "Validation Dice; step 0 is with no model",
    "correlation": "Validation local correlation; step 0 is with no model",
    "similarity": "Loss: difference between the images",
    "labels": "Loss: disagreement of the warped labels",
    "classes": "Loss: finding the structures in one scan",
    "denoising": "Loss: taking out the added noise",
    "bending": "Loss: bending of the field",
    "compression": "Loss: compression of tissue",
}


def training_page(facts: Mapping[str, object], log: Sequence[Mapping[str, float]], pair: str, pictures: Markup) -> str:
    curves = Markup()
    for name, title in _CURVES.items():
        if rows := [row for row in log if name in row]:
            curves += chart(title, "steps", [row["step"] for row in rows], [row[name] for row in rows])
    return page("Training report", facts, {"Convergence": curves, f"At the last step: {pair}": pictures})
