"""What a registration network minimises."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rankreg.losses.description import description_terms
from rankreg.losses.labels import LabelLoss
from rankreg.losses.similarity import Similarity
from rankreg.ops.fields import group_mean
from rankreg.ops.regularity import bending_energy, compression
from rankreg.ops.sampling import compose, sample
from rankreg.preprocessing.normalisation import levelled

_EARLIER_WEIGHT = 0.1
_LEAST_VOLUME = 0.5
_LEAST_CORRECTION = 0.8  # of volume; the field that it corrects has compressed some already
_FLAT = 0.01  # a local variance below this is not amplified
_SPREAD = 0.2  # of the result, as of a scan in [0, 1]; so the bending weight means the same with and without


class RegistrationLoss(nn.Module):
    """similarity(moving ∘ field, fixed) + label_weight · label loss + bending_weight · bending energy.

    Either loss may be None. All terms are taken per voxel, and the energy in voxels of the network's grid, so one
    weight serves all sizes.

    With `contrast_sigma_vox`, both images first lose their local mean and contrast, over a Gaussian of that width. A
    loss on differences then stops deforming anatomy to make up for shading. Zero leaves them as the papers do.

    `compression_weight` resists volume ratios below a half. A label loss alone gains by reading a whole structure
    from the core of its match, where the label is safest.
    """

    def __init__(
        self,
        similarity: Similarity | None,
        bending_weight: float,
        contrast_sigma_vox: float = 0,
        label_loss: LabelLoss | None = None,
        label_weight: float = 1,
        compression_weight: float = 0,
        spacing: float | Sequence[float] = 1,
    ) -> None:
        super().__init__()
        self.similarity, self.label_loss, self.label_weight = similarity, label_loss, label_weight
        self.bending_weight, self.contrast_sigma_vox = bending_weight, contrast_sigma_vox
        self.compression_weight = compression_weight
        sides = np.broadcast_to(spacing, 3)
        self.voxel_sides = tuple((sides / sides.min()).tolist())  # in the shortest, which is the unit of length

    def extra_repr(self) -> str:
        labels = f", label_weight={self.label_weight}" if self.label_loss else ""
        labels += f", compression_weight={self.compression_weight}" if self.compression_weight else ""
        return f"bending_weight={self.bending_weight}, contrast_sigma_vox={self.contrast_sigma_vox}{labels}"

    def forward(self, outputs: Mapping[str, Any], batch: Mapping[str, Any]) -> dict[str, Tensor]:
        """Each weighted term, by name. Their sum is the loss.

        `batch` holds "image", a channel for each member; "inside", 1 where each has voxels; and maybe "anatomy". With
        "clean", the images before noise was added, the similarity sees those.

        The "fields" of `outputs` are those after each stage, for all members or for all but the first, which is then
        the fixed one. They go before the batch's "start", if it has one. The earlier stages are scored too, lightly,
        so that none can leave its errors for the next to undo.
        """
        fields, inside = outputs["fields"], batch["inside"]
        implicit = len(fields[0]) == len(inside) * inside.shape[1]
        counts = inside.amax(1, keepdim=True) if implicit else inside[:, :1]
        maps = fields
        if "start" in batch:
            start = batch["start"].flatten(0, 1)
            maps = [compose(start, fields[-1])]  # its rounds share their weights, so the last speaks for all
            reached = sample(inside[:, 1:].flatten(0, 1)[:, None], start, coverage=True)[:, 1:]
            counts = counts * reached.view_as(inside[:, 1:]).amin(1, keepdim=True)
        terms = {}
        if self.similarity is not None:
            terms["similarity"] = _over_stages(self._dissimilarity(self.similarity, batch, counts, maps[-1]), maps)
        if (label_loss := self.label_loss) is not None:
            least = label_loss.if_aligned(batch["anatomy"], maps[-1], counts)
            excess = _over_stages(lambda field: label_loss(batch["anatomy"], field, counts) - least, maps)
            terms["labels"] = self.label_weight * excess
        terms["bending"] = self.bending_weight * bending_energy(fields[-1], self.voxel_sides)
        if self.compression_weight:
            least_volume = _LEAST_CORRECTION if "start" in batch else _LEAST_VOLUME
            terms["compression"] = self.compression_weight * compression(fields[-1], least_volume)
        return terms | description_terms(outputs, batch)

    def _compared(self, image: Tensor) -> Tensor:
        sigmas_vox = tuple(self.contrast_sigma_vox / side for side in self.voxel_sides)
        return levelled(image, sigmas_vox, _FLAT) * _SPREAD + 0.5 if self.contrast_sigma_vox else image

    def _dissimilarity(
        self, loss: Similarity, batch: Mapping[str, Any], counts: Tensor, last: Tensor
    ) -> Callable[[Tensor], Tensor]:
        image = self._compared(batch.get("clean", batch["image"]))
        members = len(last) // len(image)
        moving, counts = image[:, -members:].flatten(0, 1)[:, None].contiguous(), counts.repeat_interleave(members, 0)
        if members == image.shape[1]:
            fixed = group_mean(sample(moving, last.detach()), members)
        else:
            fixed = image[:, :1].repeat_interleave(members, 0)
        against = loss.against(loss.describe(fixed))
        # Where the fixed scan has no voxels, the two are made to agree. That works for any similarity.
        return lambda field: against(loss.describe(torch.lerp(fixed, sample(moving, field), counts)))


def _over_stages(term: Callable[[Tensor], Tensor], fields: Sequence[Tensor]) -> Tensor:
    return term(fields[-1]) + _EARLIER_WEIGHT * sum(term(field) for field in fields[:-1])
