"""The modality-independent neighbourhood descriptor (Heinrich et al., Med Image Anal 16(7), 2012)."""

import torch
from torch import Tensor

from rankreg.losses.mse import MSELoss
from rankreg.ops import filters


class MINDLoss(MSELoss):
    """The mean squared difference of descriptors that say how like each voxel's patch is to its neighbours' patches.

    There is one neighbour along each axis: the opposite one holds the same distances, a voxel along. Patches are
    Gaussian, of `sigma_vox`. Distances below `floor` count as flat.
    """

    def __init__(self, sigma_vox: float = 0.5, floor: float = 1e-3) -> None:
        super().__init__()
        self.sigma_vox, self.floor = sigma_vox, floor

    def describe(self, image: Tensor) -> Tensor:
        dims = [dim for dim in (2, 3, 4) if image.shape[dim] > 1]
        steps = torch.cat([image.diff(dim=dim, prepend=image.narrow(dim, 1, 1)) for dim in dims], 1)
        patch = filters.gaussian(tuple(image.shape[2:]), (self.sigma_vox,) * 3)
        distances = patch(steps.square()).unflatten(1, (len(dims), -1))
        return (distances / (-self.floor - distances.mean(1, keepdim=True))).exp().flatten(1, 2)
