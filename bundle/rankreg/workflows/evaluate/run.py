"""Scores against ground truth: label maps, landmarks, and the plausibility of a field."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rankreg.devices import full_precision
from rankreg.errors import InputError
from rankreg.geometry.image import LabelMap
from rankreg.geometry.joining import read_transform
from rankreg.geometry.transform import Transform
from rankreg.io.folders import case_name, label_files
from rankreg.io.paths import FilePath, is_path, name_of, path_of
from rankreg.io.points import Points
from rankreg.metrics.jacobian import jacobian_determinant, jacobian_statistics
from rankreg.metrics.structures import Score, score_structures
from rankreg.workflows.evaluate.result import Evaluation


@full_precision()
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
    if coordinates is not None and not landmarks:
        raise InputError("--coordinates says what landmarks mean, and there are none")
    transform = None if field is None else read_transform(field)
    errors = _landmark_errors(transform, landmarks, coordinates) if transform and landmarks else []
    names = [name_of(result, "result") for result in results]
    names = names if len(set(names)) == len(names) else [f"result {n}" for n in range(1, len(names) + 1)]
    scores = {name: _score_method(truth, result) for name, result in zip(names, results, strict=True)}
    return Evaluation(scores, errors, jacobian_statistics(jacobian_determinant(transform)) if transform else None)


def _is_folder(source: Any) -> bool:
    return is_path(source) and path_of(source).is_dir()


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


def _check_axes_suit(points: Points, transform: Transform, name: str) -> None:
    if len(points.axes) == 2 and not transform.is_planar:
        raise InputError(f"{name}: has no z column, and the transform is 3-D")


def _landmark_errors(transform: Transform, files: Sequence[FilePath], coordinates: str | None) -> list[dict[str, Any]]:
    """Points are paired by name if both lists have the same distinct names, and otherwise in order."""
    fixed, moving = (Points.read(path, coordinates) for path in files)
    unplaced = [*fixed.unplaced, *moving.unplaced]  # a point that one list skipped has no partner
    fixed, moving = fixed.without(unplaced), moving.without(unplaced)
    if len(fixed.labels) != len(moving.labels) or not fixed.labels:
        raise InputError(f"{files[0]} holds {len(fixed.labels)} points and {files[1]} {len(moving.labels)}")
    _check_axes_suit(fixed, transform, str(files[0]))
    _check_axes_suit(moving, transform, str(files[1]))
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
