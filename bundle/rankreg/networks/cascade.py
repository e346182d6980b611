"""The papers' form of network: an affine stage, then dense stages that each see the images as aligned so far."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rankreg.networks.base import BaseNet
from rankreg.networks.evidence import Evidence
from rankreg.networks.global_net import GlobalNet
from rankreg.networks.local_net import LocalNet
from rankreg.ops.constants import per_axis
from rankreg.ops.dispatch import is_recording
from rankreg.ops.fields import group_mean, resize_field
from rankreg.ops.sampling import compose, sample


class RegistrationNet(BaseNet):
    """Finds the whole field itself, from matched centres.

    Members share all weights, so one network takes any number of them in any order. If it is "grouped", they also see
    their group's mean features.

    Args:
        shape: the grid that it is trained on. One plane makes it a 2-D network.
        spacing_mm: that grid's voxel size, to which scans are resampled.
        scales: one dense stage for each entry, which sees the images reduced by that factor.
        width: the channels of each stage's first layer.
    """

    format = 1

    def __init__(
        self,
        shape: Sequence[int],
        spacing_mm: float,
        scales: Sequence[int] = (2, 1, 1),
        width: int = 16,
        **traits: bool,
    ) -> None:
        super().__init__(shape, {"spacing_mm": spacing_mm, "scales": scales, "width": width}, traits)
        self.spacing_mm, self.scales = spacing_mm, tuple(scales)
        self.affine = GlobalNet(width, self.planar)
        self.dense = nn.ModuleList(LocalNet(width, self.planar, "grouped" in self.traits) for _ in scales)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def training_outputs(self, batch: Mapping[str, Tensor], implicit: bool) -> dict[str, Any]:
        return {"fields": self(batch["image"], implicit, stages=True)}

    def forward(self, image: Tensor, implicit: bool = False, stages: bool = False) -> Tensor | list[Tensor]:
        """The final field or, with `stages`, a list of the field after each stage, for training.

        With `implicit`, no member is fixed: all move towards their mean, by fields that sum to zero.
        """
        fields = self._fields(image if is_recording() else image.as_subclass(Tensor), implicit)
        fields = [resize_field(field, tuple(image.shape[2:])) for field in (fields if stages else fields[-1:])]
        return fields if stages else fields[0]

    def _fields(self, image: Tensor, implicit: bool) -> list[Tensor]:
        members, shape = image.shape[1] - (not implicit), tuple(image.shape[2:])
        moving = image[:, -members:].flatten(0, 1)[:, None]
        fixed = image[:, :1].repeat_interleave(members, 0)
        fields: list[Tensor] = []
        views: dict[int, Evidence] = {}
        for stage, scale in zip([self.affine, *self.dense], [self.scales[0], *self.scales], strict=True):
            if implicit:
                fixed = group_mean(
                    sample(moving, resize_field(fields[-1].detach(), shape)) if fields else moving, members
                )
            if implicit or scale not in views:
                signed = "across_contrasts" not in self.traits
                views[scale] = Evidence(torch.cat([fixed, moving], 1), scale, self.planar, signed)
            view = views[scale]
            if fields:
                field = resize_field(fields[-1], view.nodes)
                field = compose(field, stage(view(field), members))
            else:
                field = stage(view(image.new_zeros(len(moving), 3, *view.nodes)))
            fields.append(field - group_mean(field, members) if implicit else field)
        if 1 not in shape:
            return fields
        # A single plane does not move out of itself.
        return [field * per_axis((side > 1 for side in shape), field) for field in fields]
