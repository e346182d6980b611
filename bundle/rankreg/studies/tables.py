"""The papers' tables: mean and SD for each structure, with Wilcoxon's signed-rank test."""

from collections.abc import Mapping, Sequence

import numpy as np

from rankreg.metrics.comparison import wilcoxon_p
from rankreg.studies.trials import Scores

_SIGNIFICANT = 0.05


def comparison_table(blocks: Mapping[str, Mapping[str, Scores]], proposed: str) -> str:
    """Markdown, with a row for each condition and method. `proposed` is tested against each other method."""
    first = next(iter(next(iter(blocks.values())).values()))
    columns = [
        *sorted((name for name in first if name.startswith("dice_")), key=lambda name: int(name.removeprefix("dice_"))),
        "dice",
    ]
    titles = [name.replace("dice_", "label ").replace("dice", "mean") for name in columns]
    rows = [["images", "loss", *titles, f"p, against {proposed}"], ["---"] * (len(columns) + 3)]
    for condition, methods in blocks.items():
        for method, scores in methods.items():
            rivals = [other for name, other in methods.items() if name != method] if method == proposed else []
            cells = [_cell(scores[column], [rival[column] for rival in rivals]) for column in columns]
            p = "" if method == proposed else f"{wilcoxon_p(scores['dice'], methods[proposed]['dice']):.2g}"
            rows.append([condition, method, *cells, p])
    return _markdown(rows)


def baseline_table(blocks: Mapping[str, Mapping[str, Scores]], baseline: str) -> str:
    """Dice and Hausdorff distance, with each method tested against `baseline`."""
    rows = [["images", "method", "Dice, %", "Hausdorff distance, mm", f"p, against {baseline}"], ["---"] * 5]
    for condition, methods in blocks.items():
        for method, scores in methods.items():
            dice, distances, rival = scores["dice"], scores["hausdorff_mm"], methods[baseline]["dice"]
            p = f"{wilcoxon_p(dice, rival):.2g}" if method != baseline and len(dice) == len(rival) else ""
            rows.append(
                [
                    condition,
                    method,
                    _cell(dice, []),
                    f"{np.nanmean(distances):.2f} ({np.nanstd(distances, ddof=1):.2f})",
                    p,
                ]
            )
    return _markdown(rows)


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(values: np.ndarray, rivals: Sequence[np.ndarray]) -> str:
    better = [values.mean() > rival.mean() and wilcoxon_p(values, rival) < _SIGNIFICANT for rival in rivals]
    return f"{100 * values.mean():.1f} ({100 * values.std(ddof=1):.1f}){'*' * (bool(rivals) and all(better))}"
