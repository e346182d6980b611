"""The default network: it describes each scan, and corrects the field that the solver has found."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.networks.base import BaseNet
from rankreg.networks.unet import UNet, block_for, folded, unfolded
from rankreg.ops import filters
from rankreg.ops.constants import per_axis
from rankreg.ops.correlation import LocalCorrelation
from rankreg.ops.descent import central_differences, force
from rankreg.ops.dispatch import is_recording
from rankreg.ops.fields import resize_field
from rankreg.ops.sampling import compose, sample

_ROUNDS = 2  # of correction, with the same weights
_SCORE_GAIN = 4  # the output starts at zero, and would take long to grow sure
_NOISY_SHARE = 0.25  # of a scan stays in its description, for the detail that the network has smoothed away
_APART = 1e6  # the spacing of slices that have nothing to do with each other
_WINDOW_SIGMA_VOX, _WIDE_SIGMA_NODES, _FIELD_SIGMA_NODES = 1.4, 1.5, 0.6


class ResidualNet(BaseNet):
    """Two U-Nets. One sees a single scan, and says where its structures lie and what it would be without noise.

    The other sees two such descriptions as they are aligned so far, and predicts the displacement that is left.

    Args:
        shape: of the patches that it is trained on. One plane makes it a 2-D network.
        spacing_mm: their voxels' sides (z, y, x), to which scans are resampled.
        classes: how many it tells apart, the background included; 0 if it learns from no labels.
        denoises: whether it learns to take added noise out of a scan.
        width: the channels of the first layer.
    """

    format = 2

    def __init__(
        self,
        shape: Sequence[int],
        spacing_mm: Sequence[float],
        classes: int = 0,
        denoises: bool = False,
        width: int = 32,
        **traits: bool,
    ) -> None:
        settings = {"spacing_mm": spacing_mm, "classes": classes, "denoises": denoises, "width": width}
        super().__init__(shape, settings, traits)
        self.spacing_mm, self.classes, self.denoises = np.array(spacing_mm), classes, denoises
        sides = np.array([_APART if self.planar else spacing_mm[0], *spacing_mm[1:]])
        self.sides = sides / sides.min()  # of a voxel, in its shortest
        self.block = block_for(self.sides)
        voxels, node_sides = math.prod(self.block), self.sides * self.block
        widths = [width * factor // 2 for factor in (1, 2, 3, 4, 6)]
        self.describer = UNet(node_sides, voxels, voxels * (1 + classes), widths[1:]) if classes or denoises else None
        inputs = 2 * voxels + 10 + (6 + 2 * (classes - 1) if classes else 0)
        self.corrector = UNet(node_sides, inputs, 3, widths[:3])
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        """For scans that are already aligned as well as the solver can."""
        image = image if is_recording() else image.as_subclass(Tensor)
        start = image.new_zeros(len(image), image.shape[1] - 1, 3, *image.shape[2:])
        batch = {"image": image, "inside": torch.ones_like(image), "start": start}
        return self.training_outputs(batch, implicit=False)["fields"][-1]

    def training_outputs(self, batch: Mapping[str, Tensor], implicit: bool) -> dict[str, Any]:
        if implicit:
            raise InputError("--implicit needs the papers' own form of network; add configs/cascade.json")
        groups, members = batch["image"].shape[:2]
        image = batch["image"].flatten(0, 1)[:, None]
        outputs = self._read(image)
        described = _description(image, outputs).unflatten(0, (groups, members))
        fixed = described[:, 0].repeat_interleave(members - 1, 0)
        moving = torch.cat([described, batch["inside"][:, :, None]], 2)[:, 1:].flatten(0, 1)
        return {**outputs, "fields": self.corrections(fixed, moving, batch["start"].flatten(0, 1))}

    def describe(self, image: Tensor) -> Tensor:
        """A scan (batch, 1, z, y, x) without its noise, and then the probability of each class but the background."""
        return _description(image, self._read(image))

    def corrections(self, fixed: Tensor, moving: Tensor, start: Tensor) -> list[Tensor]:
        """After each round, the field to go before `start`. `moving` has a last channel that is 1 where it counts."""
        shape = tuple(fixed.shape[2:])
        nodes = tuple(-(-side // size) for side, size in zip(shape, self.block, strict=True))
        per_node = 2 / (self.sides * self.block)  # how many nodes of each axis make the length of the shortest
        to_nodes = filters.resize(shape, nodes)
        widen = filters.gaussian(nodes, filters.rounded(_WIDE_SIGMA_NODES * per_node))
        smooth = filters.gaussian(nodes, filters.rounded(_FIELD_SIGMA_NODES * per_node))
        window = filters.gaussian(shape, filters.rounded(_WINDOW_SIGMA_VOX / self.sides))
        correlation = LocalCorrelation(fixed[:, :1], window, 1e-3)
        weights = (0, 2) if "across_contrasts" in self.traits else (1, 1)
        of_fixed = [self._centred_blocks(fixed[:, :1]), *([2 * to_nodes(fixed[:, 1:])] if self.classes else [])]

        @torch.no_grad()
        def evidence(field: Tensor) -> Tensor:
            """Both descriptions, and the forces that the solver would follow. The factors bring each to about 1."""
            warped = sample(moving, field, coverage=True)
            image, inside = warped[:, :1].contiguous(), warped[:, -2:-1] * warped[:, -1:]
            pull = to_nodes(force([correlation.ascent(image, *weights)], torch.cat([image, inside], 1)))
            reach = to_nodes(inside)
            parts = [*of_fixed, self._centred_blocks(image), 3 * pull, 8 * widen(pull)]
            parts += [reach, 3 * central_differences(widen(reach))[:, 0]]
            if self.classes:
                classes = warped[:, 1:-2] * inside
                pull = to_nodes(force([fixed[:, 1:] - classes], torch.cat([classes, torch.ones_like(inside)], 1)))
                parts += [2 * to_nodes(classes), 8 * pull, 30 * widen(pull)]
            return torch.cat(parts, 1).contiguous(memory_format=torch.channels_last_3d)

        fields: list[Tensor] = []
        on_nodes = None
        for _ in range(_ROUNDS):
            step = self.corrector(evidence(compose(start, fields[-1].detach()) if fields else start))
            step = smooth(step) * per_axis(0.3 * per_node * (self.sides < _APART / 1e3), step)
            on_nodes = step if on_nodes is None else compose(on_nodes, step)
            fields.append(resize_field(on_nodes, shape))
        return fields

    def _read(self, image: Tensor) -> dict[str, Tensor]:
        if self.describer is None:
            return {}
        blocks = self._centred_blocks(image).contiguous(memory_format=torch.channels_last_3d)
        found = unfolded(self.describer(blocks), self.block, image.shape[2:])
        outputs = {"denoised": 0.5 + 0.2 * found[:, :1]} if self.denoises else {}
        return outputs | ({"class_scores": _SCORE_GAIN * found[:, 1:]} if self.classes else {})

    def _centred_blocks(self, image: Tensor) -> Tensor:
        return folded(3 * image - 1.5, self.block)


@torch.no_grad()
def _description(image: Tensor, outputs: Mapping[str, Tensor]) -> Tensor:
    channels = [outputs["denoised"].lerp(image, _NOISY_SHARE) if "denoised" in outputs else image]
    if "class_scores" in outputs:
        channels.append(outputs["class_scores"].softmax(1)[:, 1:])
    return torch.cat(channels, 1)
