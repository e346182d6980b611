"""Overlap and surface distances of each structure in two label maps."""

import dataclasses

import numpy as np

from rankreg.errors import InputError
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.metrics.overlap import dice
from rankreg.metrics.surface import surface_distances, surface_points


@dataclasses.dataclass(frozen=True)
class Score:
    """A structure that only one map holds has Dice 0, and no distances."""

    label: int
    status: str  # "found", "missed" (in the truth alone) or "spurious" (in the result alone)
    dice: float = 0.0
    hausdorff_mm: float | None = None
    hd95_mm: float | None = None
    mean_surface_mm: float | None = None


def score_structures(truth: LabelMap, result: LabelMap) -> list[Score]:
    """On the grid of `truth`. Labels that neither map holds are left out."""
    if truth.grid.ndim != result.grid.ndim:
        raise InputError(f"one of {truth.name} and {result.name} is a 2-D file and the other 3-D; save both alike")
    if not result.grid.matches(truth.grid):
        result = Transform.linear(truth.grid, result.grid).warp(result)
    true, found = (
        {int(labels.ids[k]): points for k, points in surface_points(labels.classes.cpu().numpy(), truth.grid).items()}
        for labels in (truth, result)
    )
    overlaps, scores = dice(truth, result), []
    for label in sorted(true | found):
        if label in true and label in found:
            distances = dataclasses.asdict(surface_distances(true[label], found[label]))
            scores.append(Score(label, "found", overlaps[label], **distances))
        else:
            scores.append(Score(label, "missed" if label in true else "spurious"))
    return scores


def mean_of(scores: list[Score], measure: str) -> float | None:
    """Over the structures that have this measure; None if none has."""
    values = [value for score in scores if (value := getattr(score, measure)) is not None]
    return float(np.mean(values)) if values else None
