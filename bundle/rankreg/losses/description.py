"""What teaches a network to describe a single scan: the scan before noise was added, and its labels."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

_DENOISING_WEIGHT = 10  # brings its gradient to the size of the classes'
_SPACE_AND_BATCH = 0, 2, 3, 4
_FEW_VOXELS = 10  # a class that is absent from a patch counts as found if fewer are given to it


def description_terms(outputs: Mapping[str, Any], batch: Mapping[str, Any]) -> dict[str, Tensor]:
    """For a network's "denoised" scans and "class_scores", where it gives them."""
    terms, inside = {}, batch["inside"].flatten(0, 1)[:, None]
    if "denoised" in outputs:
        error = outputs["denoised"] - batch["clean"].view_as(inside)
        terms["denoising"] = _DENOISING_WEIGHT * (error.square() * inside).mean()
    if "class_scores" in outputs:
        terms["classes"] = class_loss(outputs["class_scores"], batch["shares"].flatten(0, 1), inside)
    return terms


def class_loss(scores: Tensor, shares: Tensor, inside: Tensor) -> Tensor:
    """Cross-entropy, and one minus the soft Dice of each structure, over the voxels inside the scan."""
    logarithms, truth = scores.log_softmax(1), shares * inside
    found = logarithms.exp() * inside
    overlap, sizes = (found * truth).sum(_SPACE_AND_BATCH), found.sum(_SPACE_AND_BATCH) + truth.sum(_SPACE_AND_BATCH)
    dice = (2 * overlap + _FEW_VOXELS) / (sizes + _FEW_VOXELS)
    return 1 - dice[1:].mean() - (logarithms * truth).sum() / inside.sum().clamp_min(1)
