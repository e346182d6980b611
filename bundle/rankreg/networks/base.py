"""What both kinds of network share: settings that travel with the weights, and what they were trained on."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rankreg.errors import unknown
from rankreg.networks.record import TrainingRecord

TRAITS = ("grouped", "slices", "labelled", "merged", "across_contrasts")


class BaseNet(nn.Module):
    """Maps (batch, 2, z, y, x), fixed then moving, to a field (batch, 3, z, y, x) in voxels. Any size works.

    With more channels, each is one more moving image, and the result has a batch entry for each.

    `traits` holds those of these that are true. "grouped": it was trained on groups. "slices": it is a 2-D network
    for the slices of volumes. "labelled": it learnt from labels. "merged": they were too many, so each of its classes
    stands for several. "across_contrasts": edges may run either way.
    """

    format: ClassVar[int]  # of its checkpoint
    spacing_mm: Any  # of the voxels that it was trained on

    def __init__(self, shape: Sequence[int], settings: Mapping[str, Any], traits: Mapping[str, bool]) -> None:
        super().__init__()
        for name in traits.keys() - set(TRAITS):
            raise unknown("network setting", name, (*settings, *TRAITS))
        self.shape, self.planar = tuple(shape), shape[0] == 1
        self.traits = {name: True for name in TRAITS if traits.get(name)}
        self.record = TrainingRecord()
        # The settings travel with the weights as a tensor, which every loader of state dicts accepts.
        self.settings_text = json.dumps({"format": self.format, "shape": self.shape, **settings, **self.traits})
        self.register_buffer("settings", text_as_tensor(self.settings_text))

    def training_outputs(self, batch: Mapping[str, Tensor], implicit: bool) -> dict[str, Any]:
        """What the loss scores: the "fields" after each stage, and whatever else this network predicts."""
        raise NotImplementedError


def text_as_tensor(text: str) -> Tensor:
    return torch.tensor(list(text.encode()), dtype=torch.uint8)
