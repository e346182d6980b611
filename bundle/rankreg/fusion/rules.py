"""The rules of fusion. Each gives probabilities (1, class, z, y, x) from the warped atlases."""

from collections.abc import Callable

import torch
from torch import Tensor

from rankreg.fusion.classifier import classify
from rankreg.fusion.warped_atlases import WarpedAtlases, as_probabilities
from rankreg.losses import MvMMLoss
from rankreg.losses.appearance import mog
from rankreg.preprocessing.normalisation import levelled

_PATCH_SIGMA_VOX, _SHADING_SIGMA_VOX, _FLAT, _GOOD_MATCH = 1.0, 3.0, 0.05, 0.01
_FINISH_SIGMA_VOX = 0.4
_CLASSIFIER_SHARE = 0.45
_CONSISTENCY_SIGMA_VOX, _FLOOR, _EM_STEPS = 0.3, 0.05, 3


def vote(atlases: WarpedAtlases) -> Tensor:
    """Each atlas has one vote, which it shares among the labels about the point."""
    return as_probabilities(atlases.shares.sum(0, keepdim=True))


def local(atlases: WarpedAtlases) -> Tensor:
    """Votes weighted by the inverse square of each atlas's patch distance from the target, shading aside."""
    detail = levelled(torch.cat([atlases.target, atlases.images]), atlases.sigma(_SHADING_SIGMA_VOX), _FLAT)
    weights = (atlases.smooth((detail[1:] - detail[:1]).square(), _PATCH_SIGMA_VOX) + _GOOD_MATCH) ** -2
    return atlases.smooth(as_probabilities((weights * atlases.shares).sum(0, keepdim=True)), _FINISH_SIGMA_VOX)


def mvmm(atlases: WarpedAtlases) -> Tensor:
    """Eq. 10. The target has no labels, so its term is a mixture of Gaussians, fitted by EM under the others."""
    model = MvMMLoss("ncc", atlases.sigma(_CONSISTENCY_SIGMA_VOX), floor=_FLOOR)
    reached = atlases.shares.sum(1, keepdim=True)
    consistency, appearance = model.describe(atlases.images, atlases.shares).chunk(2, 1)
    terms = (consistency * appearance * reached * appearance.shape[1] / 3)[None]  # one floor suits any class count
    posterior = model.posterior(terms)
    for _ in range(_EM_STEPS):
        posterior = model.posterior(torch.cat([terms, mog(atlases.target, posterior)[None]], 1))
    return as_probabilities(posterior * (reached.amax(0) > 0))


def learned(atlases: WarpedAtlases) -> Tensor:
    """Local weighting, corrected by a classifier that the atlases train for this one target."""
    weighted = local(atlases)
    return weighted if len(atlases.images) < 3 else weighted.lerp(classify(atlases, weighted), _CLASSIFIER_SHARE)


RULES: dict[str, Callable[[WarpedAtlases], Tensor]] = {"learned": learned, "local": local, "mvmm": mvmm, "vote": vote}
