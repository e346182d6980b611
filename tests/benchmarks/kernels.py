"""One step of warp, local correlation and bending energy, forward and backward, beside MONAI's stock blocks."""

import statistics
import time

import torch
from monai.losses import BendingEnergyLoss, LocalNormalizedCrossCorrelationLoss
from monai.networks.blocks import Warp
from rankreg.losses import LocalCorrelationLoss
from rankreg.ops import filters
from rankreg.ops.regularity import bending_energy
from rankreg.ops.sampling import sample

SHAPE = (96, 96, 96)


def milliseconds(warp, similarity, regulariser, fixed, moving, field):
    times = []
    for _ in range(15):
        leaf = field.clone().requires_grad_()
        began = time.perf_counter()
        (similarity(warp(moving, leaf), fixed) + regulariser(leaf)).backward()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[3:])


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = *torch.rand(2, 1, 1, *SHAPE), 40 * filters.gaussian(SHAPE, (4, 4, 4))(torch.randn(1, 3, *SHAPE))
    ours = milliseconds(sample, LocalCorrelationLoss(radius_vox=2), bending_energy, *inputs)
    stock = milliseconds(Warp(), LocalNormalizedCrossCorrelationLoss(kernel_size=5), BendingEnergyLoss(), *inputs)
    print(f"rankreg {ours:.1f} ms, MONAI {stock:.1f} ms: {stock / ours:.1f}× as fast")
