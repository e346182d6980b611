"""One training step of the bundle, beside the same job built from MONAI's stock LocalNet, Warp and losses.

Usage: python -m tests.benchmarks.training_step DATA_FOLDER

The stock network is as wide and as deep as one of the bundle's dense stages, and gets batches that are already loaded.
"""

import functools
import statistics
import sys
import time

import torch
from monai.bundle import ConfigParser
from monai.losses import BendingEnergyLoss
from monai.networks.blocks import Warp
from monai.networks.nets import LocalNet

from tests.support import ROOT


def milliseconds(action, runs=12):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[2:])


def step(network, loss, batch):
    predict = functools.partial(network, stages=True) if hasattr(network, "dense") else network
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, foreach=True)

    def run():
        optimizer.zero_grad()
        loss(predict(batch["image"]), batch).backward()
        optimizer.step()

    return run


def stock_loss(field, batch):
    fixed, moving = batch["image"].split(1, 1)
    return torch.nn.functional.mse_loss(Warp()(moving, field), fixed) + BendingEnergyLoss()(field)


if __name__ == "__main__":
    config = ConfigParser(ConfigParser.load_config_file(ROOT / "configs/train.json") | {"dataset_dir": sys.argv[1]})
    batches = iter(config.get_parsed_content("train#dataloader"))
    loading = milliseconds(lambda: next(batches))
    ours = loading + milliseconds(step(*map(config.get_parsed_content, ("network_def", "loss")), next(batches)))
    stock = milliseconds(step(LocalNet(3, 2, 16, (0, 1, 2), "zeros", out_channels=3), stock_loss, next(batches)))
    print(f"rankreg {ours:.0f} ms ({loading / ours:.0%} loading), MONAI {stock:.0f} ms: {stock / ours:.1f}× as fast")
