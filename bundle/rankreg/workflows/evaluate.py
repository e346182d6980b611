"""Scores against ground truth: label maps, landmarks, and the plausibility of a field."""

import dataclasses
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.geometry.image import LabelMap
from rankreg.geometry.stored import read_transform
from rankreg.geometry.transform import Transform
from rankreg.io.files import FilePath, name_of
from rankreg.io.folders import case_name, label_files
from rankreg.io.output import staged_output
from rankreg.io.points import Points
from rankreg.io.tables import write_table
from rankreg.metrics.comparison import wilcoxon_p
from rankreg.metrics.jacobian import jacobian_determinant, jacobian_statistics
from rankreg.metrics.structures import Score, mean_of, score_structures
from rankreg.workflows.inputs import check_axes_suit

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
            lines.append(f"{method}: {'; '.join([', '.join(means), f'''cases: {found['cases']}''', *faults])}")
        for each in summary.get("comparisons", ()):
            lines.append(
                "{methods[0]} less {methods[1]}: Dice {dice_difference:+.3f}, Wilcoxon p {wilcoxon_p:.3g}".format(
                    **each
                )
            )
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


def evaluate(
    truth: Any = None,
    *results: Any,
    field: Any = None,
    landmarks: Sequence[FilePath] | None = None,
    coordinates: str | None = None,
) -> Evaluation:
    """Score label maps against `truth`, and a transform by its Jacobian and by landmarks.

    Args:
        truth, results: label maps, or folders of them that are matched by name. Each result is one method.
        field: a saved transform, or a `Transform`.
        landmarks: two point lists, the fixed image's and the moving image's.
        coordinates: "RAS" or "LPS", for tables with x, y and z columns.
    """
    if (truth is None) == bool(results) or (truth is None and field is None):
        raise InputError("give true labels and one or more results, or a field, or both")
    if landmarks and field is None:
        raise InputError("landmarks need a field")
    transform = None if field is None else read_transform(field)
    errors = _landmark_errors(transform, landmarks, coordinates) if transform and landmarks else []
    names = [name_of(result, "result") for result in results]
    names = names if len(set(names)) == len(names) else [f"result {n}" for n in range(1, len(names) + 1)]
    scores = {name: _score_method(truth, result) for name, result in zip(names, results, strict=True)}
    return Evaluation(scores, errors, jacobian_statistics(jacobian_determinant(transform)) if transform else None)


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()


def _score_method(truth: Any, result: Any) -> dict[str, list[Score]]:
    if not _is_folder(truth):
        if _is_folder(result):
            raise InputError(f"{result}: a folder, while the true labels are one file")
        true = LabelMap.read(truth, "truth")
        return {case_name(true.name): score_structures(true, LabelMap.read(result, "result"))}
    truths, found, scores = label_files(truth), label_files(result), {}
    if not truths.keys() & found.keys():
        raise InputError(f"{result}: none of its label maps is named as one in {truth}")
    for case, path in truths.items():
        true = LabelMap.read(path)
        absent = [Score(label, "no result") for label in true.ids[1:].tolist()]
        scores[case] = score_structures(true, LabelMap.read(found[case])) if case in found else absent
    return scores


def _landmark_errors(transform: Transform, files: Sequence[FilePath], coordinates: str | None) -> list[dict[str, Any]]:
    """Points are paired by name if both lists have the same distinct names, and otherwise in order."""
    fixed, moving = (Points.read(path, coordinates) for path in files)
    if len(fixed.labels) != len(moving.labels):
        raise InputError(f"{files[0]} holds {len(fixed.labels)} points and {files[1]} {len(moving.labels)}")
    check_axes_suit(fixed, transform, str(files[0]))
    check_axes_suit(moving, transform, str(files[1]))
    first, second = ([label.casefold() for label in points.labels] for points in (fixed, moving))
    by_name = sorted(first) == sorted(set(second))
    if not by_name and any(a != b and a and a in second for a, b in zip(first, second, strict=True)):
        raise InputError(f"{files[0]} and {files[1]}: their points agree neither in all names nor in order")
    aims = moving.ras_mm[[second.index(label) for label in first]] if by_name else moving.ras_mm
    before, after = (
        np.linalg.norm(points - aims, axis=1).tolist() for points in (fixed.ras_mm, transform(fixed.ras_mm))
    )
    return [
        {"label": label, "before_mm": a, "after_mm": b} for label, a, b in zip(fixed.labels, before, after, strict=True)
    ]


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
