"""The result of an evaluation: its summary, its text and its files."""

import dataclasses
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rankreg.io.output import staged_output
from rankreg.io.paths import FilePath
from rankreg.io.tables import write_table
from rankreg.metrics.comparison import wilcoxon_p
from rankreg.metrics.structures import Score, mean_of

OUTPUTS = ("scores.csv", "landmarks.csv", "evaluation.json")
MEASURES = ("dice", "hd95_mm", "mean_surface_mm")
_FAULTS = ("missed", "spurious", "no result")


@dataclasses.dataclass(frozen=True)
class Evaluation:
    scores: Mapping[str, Mapping[str, list[Score]]]  # by method, then by case
    landmarks: Sequence[dict[str, Any]] = ()
    jacobian: Mapping[str, float] | None = None

    def summary(self) -> dict[str, Any]:
        """Each case counts once, by the mean of its structures. Faults score Dice 0, and are counted."""
        methods, dice = {}, {}
        for method, cases in self.scores.items():
            means = {
                measure: {
                    case: value for case, scores in cases.items() if (value := mean_of(scores, measure)) is not None
                }
                for measure in MEASURES
            }
            statuses = [score.status for scores in cases.values() for score in scores]
            faults = {fault: statuses.count(fault) for fault in _FAULTS} | {
                "empty cases": sum(not each for each in cases.values())
            }
            methods[method] = {
                "cases": len(cases),
                **{name: _spread(list(each.values())) for name, each in means.items()},
                **faults,
            }
            dice[method] = means["dice"]
        comparisons = []
        for first, second in itertools.combinations(dice, 2):
            if cases := sorted(dice[first].keys() & dice[second].keys()):  # type: ignore[assignment]
                a, b = (np.array([dice[method][case] for case in cases]) for method in (first, second))
                comparisons.append(
                    {
                        "methods": [first, second],
                        "cases": len(a),
                        "dice_difference": float((a - b).mean()),
                        "wilcoxon_p": wilcoxon_p(a, b),
                    }
                )
        errors = {name: _spread([row[f"{name}_mm"] for row in self.landmarks]) for name in ("before", "after")}
        parts = {
            "methods": methods,
            "comparisons": comparisons,
            "landmarks_mm": self.landmarks and errors,
            "jacobian": self.jacobian,
        }
        return {"format": 1} | {name: part for name, part in parts.items() if part}

    def __str__(self) -> str:
        summary, lines = self.summary(), []
        for method, found in summary.get("methods", {}).items():
            titles = zip(("Dice", "HD95 in mm", "mean surface distance in mm"), MEASURES, strict=True)
            means = [f"{title} {found[name]['mean']:.3f}" if found[name] else f"no {title}" for title, name in titles]
            faults = [f"{fault}: {found[fault]}" for fault in (*_FAULTS, "empty cases") if found[fault]]
            parts = [", ".join(means), f"cases: {found['cases']}", *faults]
            lines.append(f"{method}: {'; '.join(parts)}")
        for each in summary.get("comparisons", ()):
            test = f", Wilcoxon p {each['wilcoxon_p']:.3g}" if each["cases"] > 1 else ""
            lines.append(f"{' minus '.join(each['methods'])}: Dice {each['dice_difference']:+z.3f}{test}")
        if self.landmarks:
            lines.append(
                "Landmark error in mm: {before[mean]:.3f} before, {after[mean]:.3f} after".format(
                    **summary["landmarks_mm"]
                )
            )
        if self.jacobian:
            lines.append(
                "Jacobian: {min:.3f} to {max:.3f}, SD of its log {log_sd:.3f}, folded {folded:.3%}".format(
                    **self.jacobian
                )
            )
        return "\n".join(lines)

    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write all that `rankreg evaluate --out` writes."""
        rows = [
            {"method": method, "case": case} | row
            for method, cases in self.scores.items()
            for case, scores in cases.items()
            for row in [dataclasses.asdict(score) for score in scores] or [{"status": "empty"}]
        ]
        with staged_output(folder, OUTPUTS, overwrite) as scratch:
            if rows:
                write_table(
                    scratch / "scores.csv",
                    rows,
                    ["method", "case", *(field.name for field in dataclasses.fields(Score))],
                )
            if self.landmarks:
                write_table(scratch / "landmarks.csv", self.landmarks)
            (scratch / "evaluation.json").write_text(json.dumps(self.summary(), indent=2) + "\n")


def _spread(values: Sequence[float]) -> dict[str, float | None] | None:
    if not values:
        return None
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {
        "mean": float(np.mean(values)),
        "sd": deviation,
        "min": min(values),
        "max": max(values),
        "count": len(values),
    }
