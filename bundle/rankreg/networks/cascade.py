"""The whole network: an affine stage, then dense stages that each see the pair as the earlier ones left it."""

import json
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rankreg.networks.evidence import Evidence
from rankreg.networks.global_net import GlobalNet
from rankreg.networks.local_net import LocalNet
from rankreg.ops.fields import resize_field
from rankreg.ops.sampling import compose

FORMAT = 1


class RegistrationNet(nn.Module):
    """Maps (batch, 2, z, y, x), fixed then moving, to a field (batch, 3, z, y, x) in voxels. Any size works.

    Args:
        shape: the grid that it is trained on. One plane makes it a 2-D network.
        spacing_mm: that grid's voxel size, to which scans are resampled.
        scales: one dense stage for each entry, which sees the images reduced by that factor.
        width: the channels of each stage's first layer.
    """

    def __init__(
        self, shape: Sequence[int], spacing_mm: float, scales: Sequence[int] = (2, 1, 1), width: int = 16
    ) -> None:
        super().__init__()
        self.shape, self.spacing_mm, self.scales = tuple(shape), spacing_mm, tuple(scales)
        self.planar = shape[0] == 1
        self.affine = GlobalNet(width, self.planar)
        self.dense = nn.ModuleList(LocalNet(width, self.planar) for _ in scales)
        # The settings travel with the weights, as a tensor, which every loader of state dicts accepts.
        settings = {"format": FORMAT, "shape": self.shape, "spacing_mm": spacing_mm, "scales": scales, "width": width}
        self.settings_text = json.dumps(settings)
        self.register_buffer("settings", torch.tensor(list(self.settings_text.encode()), dtype=torch.uint8))
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        return resize_field(self._fields(image)[-1], tuple(image.shape[2:]))

    def stages(self, image: Tensor) -> list[Tensor]:
        """The field after each stage, for training."""
        return [resize_field(field, tuple(image.shape[2:])) for field in self._fields(image)]

    def _fields(self, image: Tensor) -> list[Tensor]:
        image = image.as_subclass(Tensor)
        views = {scale: Evidence(image, scale, self.planar) for scale in set(self.scales)}
        first = views[self.scales[0]]
        fields = [self.affine(first(image.new_zeros(len(image), 3, *first.nodes)))]
        for stage, scale in zip(self.dense, self.scales, strict=True):
            field = resize_field(fields[-1], views[scale].nodes)
            fields.append(compose(field, stage(views[scale](field))))
        if 1 not in image.shape[2:]:
            return fields
        # A single plane does not move out of itself.
        return [torch.stack([f[:, axis] * (side > 1) for axis, side in enumerate(image.shape[2:])], 1) for f in fields]
