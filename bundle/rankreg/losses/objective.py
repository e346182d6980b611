"""What a registration network minimises."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rankreg.losses.labels import LabelLoss
from rankreg.losses.similarity import Similarity
from rankreg.ops.fields import group_mean
from rankreg.ops.regularity import bending_energy, compression
from rankreg.ops.sampling import sample
from rankreg.preprocessing.normalisation import levelled

_EARLIER_WEIGHT = 0.1
_LEAST_VOLUME = 0.5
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
    ) -> None:
        super().__init__()
        self.similarity, self.label_loss, self.label_weight = similarity, label_loss, label_weight
        self.bending_weight, self.contrast_sigma_vox = bending_weight, contrast_sigma_vox
        self.compression_weight = compression_weight

    def extra_repr(self) -> str:
        labels = f", label_weight={self.label_weight}" if self.label_loss else ""
        labels += f", compression_weight={self.compression_weight}" if self.compression_weight else ""
        return f"bending_weight={self.bending_weight}, contrast_sigma_vox={self.contrast_sigma_vox}{labels}"

    def forward(self, fields: Sequence[Tensor], batch: Mapping[str, Any]) -> Tensor:
        """`batch` holds "image", a channel for each member; "inside", 1 where each has voxels; and maybe "anatomy".

        `fields` are those after each stage, for all members or for all but the first, which is then the fixed one. The
        earlier stages are scored too, lightly, so that none can leave its errors for the next to undo.
        """
        image, inside = batch["image"], batch["inside"]
        implicit = len(fields[0]) == len(image) * image.shape[1]
        counts = inside.amax(1, keepdim=True) if implicit else inside[:, :1]
        terms = []
        if self.similarity is not None:
            terms.append(self._dissimilarity(self.similarity, batch, counts, fields[-1]))
        if (label_loss := self.label_loss) is not None:
            terms.append(lambda field: self.label_weight * label_loss(batch["anatomy"], field, counts))
        *earlier, last = (sum(term(field) for term in terms) for field in fields)
        if self.compression_weight:
            last = last + self.compression_weight * compression(fields[-1], _LEAST_VOLUME)
        return last + _EARLIER_WEIGHT * sum(earlier) + self.bending_weight * bending_energy(fields[-1])

    def analysed(self, batch: Mapping[str, Any]) -> Mapping[str, Any]:
        """A batch whose first member is fixed, with that member's analysis. `forward` then never waits for a GPU."""
        if self.similarity is None:
            return batch
        fixed = self._compared(batch["image"][:, :1]).repeat_interleave(batch["image"].shape[1] - 1, 0)
        return {**batch, "analysis": self.similarity.analyse(self.similarity.describe(fixed))}

    def _compared(self, image: Tensor) -> Tensor:
        sigma_vox = self.contrast_sigma_vox
        return levelled(image, (sigma_vox,) * 3, _FLAT) * _SPREAD + 0.5 if sigma_vox else image

    def _dissimilarity(
        self, loss: Similarity, batch: Mapping[str, Any], counts: Tensor, last: Tensor
    ) -> Callable[[Tensor], Tensor]:
        image = self._compared(batch["image"])
        members = len(last) // len(image)
        moving, counts = image[:, -members:].flatten(0, 1)[:, None].contiguous(), counts.repeat_interleave(members, 0)
        if members == image.shape[1]:
            fixed = group_mean(sample(moving, last.detach()), members)
        else:
            fixed = image[:, :1].repeat_interleave(members, 0)
        against = loss.against(loss.describe(fixed), *batch.get("analysis", ()))
        # Where the fixed scan has no voxels, the two are made to agree. That works for any similarity.
        return lambda field: against(loss.describe(torch.lerp(fixed, sample(moving, field), counts)))
