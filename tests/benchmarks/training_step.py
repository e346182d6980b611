"""One training step of the bundle, beside the same job built from MONAI's stock LocalNet, Warp and losses.

Usage: python -m tests.benchmarks.training_step DATA_FOLDER   (on a CUDA GPU, if there is one)

The stock network is as wide and as deep as one of the bundle's dense stages, and gets batches that are already loaded.
"""

import sys
import time

import torch
from monai.bundle import ConfigParser
from monai.losses import BendingEnergyLoss
from monai.networks.blocks import Warp
from monai.networks.nets import LocalNet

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


if __name__ == "__main__":
    step, load = bundle_step(sys.argv[1])
    ours, loading = milliseconds(step), milliseconds(load)
    stock = milliseconds(stock_step(load().cuda() if torch.cuda.is_available() else load()))
    print(f"rankreg {ours:.1f} ms ({loading:.1f} loading), MONAI {stock:.1f} ms: {stock / ours:.1f}× as fast")
