"""The validation Dice that MONAI's stock LocalNet, Warp and losses reach on the bundle's own data and pairs.

Usage: python -m tests.benchmarks.stock_training DATA_FOLDER STEPS

`training_step` tells how many steps fit into a given time.
"""

import itertools
import sys

import torch
from monai.bundle import ConfigParser
from monai.losses import BendingEnergyLoss
from monai.networks.blocks import Warp
from monai.networks.nets import LocalNet
from rankreg.networks import RegistrationNet

from tests.support import ROOT


class Stock(RegistrationNet):
    def __init__(self, shape, spacing_mm):
        super().__init__(shape, spacing_mm, scales=())
        self.stock = LocalNet(3, 2, 16, (0, 1, 2), "zeros", out_channels=3)
        for name, parameter in self.stock.output_block.named_parameters():
            parameter.data *= "bias" not in name  # "zeros" leaves the biases random

    def forward(self, image, implicit=False):
        return self.stock(image)


if __name__ == "__main__":
    config = ConfigParser(ConfigParser.load_config_file(ROOT / "configs/train.json") | {"dataset_dir": sys.argv[1]})
    config["network_def"] = {
        "_target_": "__main__.Stock",
        "shape": "$@cohort.shape",
        "spacing_mm": "$@cohort.spacing_mm",
    }
    network, loader, evaluator = map(config.get_parsed_content, ("network", "train#dataloader", "validate#evaluator"))
    steps, optimizer = int(sys.argv[2]), torch.optim.Adam(network.stock.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step, batch in enumerate(itertools.islice(loader, steps), 1):
        field, (fixed, moving) = network(batch["image"]), batch["image"].split(1, 1)
        optimizer.zero_grad()
        (torch.nn.functional.mse_loss(Warp()(moving, field), fixed) + 0.05 * BendingEnergyLoss()(field)).backward()
        optimizer.step()
        schedule.step()
        if step % max(steps // 5, 1) == 0:
            evaluator.run()
            print(f"step {step}: Dice {evaluator.state.metrics['dice']:.3f}", flush=True)
