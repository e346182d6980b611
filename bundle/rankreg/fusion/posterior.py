"""The result of fusion: the probability of each label at each voxel of the target."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rankreg.fusion.confidence import Agreement
from rankreg.fusion.rules import Rule
from rankreg.fusion.warped_atlases import AtlasReader, WarpedAtlases, as_probabilities
from rankreg.preprocessing.scan import Scan


@dataclasses.dataclass(frozen=True)
class Posterior:
    """Probabilities are held only where the atlases disagree, and only for the few classes that compete there."""

    classes: Tensor  # (z, y, x): the likeliest. It is certain but at the disputed voxels
    disputed: Tensor  # (voxel): flat indices
    candidates: Tensor  # (voxel, candidate)
    probabilities: Tensor  # (voxel, candidate)
    agreement: Agreement

    def probability(self, place: int) -> Tensor:
        """Of one class, as (z, y, x)."""
        probability = (self.classes == place).float()
        probability.view(-1)[self.disputed] = (self.probabilities * (self.candidates == place)).sum(1).clamp(0, 1)
        return probability

    def uncertainty(self) -> Tensor:
        """One minus the probability of the chosen class, as (z, y, x)."""
        uncertainty = torch.zeros(self.classes.shape)
        uncertainty.view(-1)[self.disputed] = (1 - self.probabilities.amax(1)).clamp(0, 1)
        return uncertainty

    @functools.cached_property
    def voxels(self) -> np.ndarray:
        """How many each class has won."""
        return self.classes.flatten().bincount(minlength=len(self.agreement.with_atlases)).numpy()


def fuse(target: Scan, atlases: Sequence[AtlasReader], ids: np.ndarray, rule: Rule) -> Posterior:
    warped = WarpedAtlases.onto(target, atlases, ids)
    candidates = warped.candidates(warped.disputed, warped.voters())
    if len(candidates) > 1:
        probabilities = rule(warped, candidates)
    else:  # nothing to weigh or to learn from
        probabilities = as_probabilities(warped.target.new_zeros(candidates.shape))
    named = candidates.clamp_min(0)  # an empty place has no probability, and may as well be the background
    winners = named.gather(1, probabilities.max(1, keepdim=True).indices)[:, 0]
    classes = torch.zeros(target.grid.shape, dtype=torch.int16)
    classes[warped.box] = warped.labels[:, 0, 0].view(warped.grid.shape)[warped.inner]
    to_target = [part.start - inner.start for part, inner in zip(warped.box, warped.inner, strict=True)]
    indices = np.array(np.unravel_index(warped.disputed.cpu().numpy(), warped.grid.shape)).T + to_target
    disputed = torch.from_numpy(np.ravel_multi_index(tuple(indices.T), target.grid.shape))
    classes.view(-1)[disputed] = winners.to(classes)
    return Posterior(classes, disputed, named.cpu(), probabilities.cpu(), Agreement.of(warped, candidates, winners))
