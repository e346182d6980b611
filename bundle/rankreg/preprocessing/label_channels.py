"""Label maps as further channels of a scan, so that they can guide its registration."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.scan import Scan

_COLOURS = 3  # labels take turns at this many channels, so the cost does not grow with their number
_LABEL_CONTRAST = 0.3


def colours_for(ids: np.ndarray) -> np.ndarray:
    """The ids of `coloured` label maps, with the background's."""
    return np.arange(min(len(ids), _COLOURS + 1))


def coloured(labels: LabelMap, ids: np.ndarray) -> LabelMap:
    """Each label's colour, by its place among `ids`. A label that is not among them is background."""
    places = np.where(np.isin(labels.ids, ids), np.searchsorted(ids, labels.ids), 0)
    table = np.where(places > 0, (places - 1) % _COLOURS + 1, 0).astype(np.int16)
    return LabelMap(torch.from_numpy(table[labels.classes.numpy()]), colours_for(ids), labels.grid)


def label_shares(labels: LabelMap, scan: Scan) -> Tensor:
    """The share of each label in each voxel of the scan."""
    in_place = Transform.linear(scan.grid, scan.grid).to(scan.values.device)
    shares = in_place.resample_shares(labels, labels.ids, scan.grid)
    return shares[:, :-1] * shares[:, -1:]


def with_labels(scan: Scan, shares: Tensor) -> Scan:
    return dataclasses.replace(scan, values=torch.cat([scan.values, _LABEL_CONTRAST * shares[:, 1:]], 1))
