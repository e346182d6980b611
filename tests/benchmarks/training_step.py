"""One training step of the bundle, beside the same job built from MONAI's stock LocalNet, Warp and losses.

Usage: python -m tests.benchmarks.training_step DATA_FOLDER   (on a CUDA GPU, if there is one)

The stock network is as wide and as deep as the bundle's corrector, and gets batches that are already loaded. The step's
arithmetic is that of its convolutions and matrix products, at the rate of one large product in float32.
"""

import sys
import time

import torch
from monai.bundle import ConfigParser
from monai.losses import BendingEnergyLoss
from monai.networks.blocks import Warp
from monai.networks.nets import LocalNet
from rankreg.devices import choose_device
from torch.utils.flop_counter import FlopCounterMode

from tests.support import ROOT


def milliseconds(action, seconds=3):
    """The mean, after warming up. Reading the last result waits for a GPU."""
    action(), float(action().sum())
    began, runs = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        result, runs = action(), runs + 1
    float(result.sum())
    return 1000 * (time.perf_counter() - began) / runs


def bundle_step(folder, **options):
    config = ConfigParser.load_config_file(ROOT / "configs/train.json") | {"dataset_dir": folder, **options}
    trainer = ConfigParser(config).get_parsed_content("train#trainer")
    batches = iter(trainer.data_loader)
    return lambda: trainer._iteration(trainer, next(batches))["loss"], lambda: next(batches)["image"]


def stock_step(image):
    network, warp = LocalNet(3, 2, 16, (0, 1, 2), "zeros", out_channels=3).to(image.device), Warp()
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True)

    def step():
        optimizer.zero_grad()
        field, (fixed, moving) = network(image), image.split(1, 1)
        loss = torch.nn.functional.mse_loss(warp(moving, field), fixed) + BendingEnergyLoss()(field)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def arithmetic_milliseconds(step, device):
    with FlopCounterMode(display=False) as counter:
        step()
    matrix = torch.rand(1024, 1024, device=device)
    return counter.get_total_flops() / (2 * 1024**3) * milliseconds(lambda: matrix @ matrix, seconds=1)


if __name__ == "__main__":
    step, load = bundle_step(sys.argv[1])
    ours, loading = milliseconds(step), milliseconds(load)
    device = choose_device()
    stock, least = milliseconds(stock_step(load().to(device))), arithmetic_milliseconds(step, device)
    print(f"rankreg {ours:.1f} ms ({loading:.1f} loading, {least:.1f} of arithmetic), MONAI {stock:.1f} ms")
