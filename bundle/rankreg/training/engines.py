"""The Ignite engines that train a network and score it."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import Evaluator, SupervisedTrainer
from monai.inferers import Inferer
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate

from rankreg.devices import full_precision
from rankreg.errors import InputError
from rankreg.losses import RegistrationLoss
from rankreg.metrics.overlap import dice
from rankreg.metrics.structures import mean_of, score_structures
from rankreg.networks import BaseNet
from rankreg.preprocessing.scan import Scan
from rankreg.training import distributed
from rankreg.training.options import flag
from rankreg.workflows.register.run import Registration, register

_DISTANCES = ("hausdorff_mm", "hd95_mm", "mean_surface_mm")
_GRADIENT_LIMIT = 2.0  # times the recent mean norm


class Trainer(SupervisedTrainer):
    """MONAI's trainer, run as one long epoch that a `Schedule` ends. The network and the loss get the whole batch."""

    loss_function: RegistrationLoss

    def __init__(self, handlers: Sequence[Any], max_epochs: int = 1, **arguments: Any) -> None:
        if max_epochs != 1:
            raise InputError("training is one long epoch; set its length with --steps or --max_minutes")
        super().__init__(max_epochs=1, decollate=False, **arguments)
        self.device = torch.device(arguments["device"])
        self.gradient_norm = torch.zeros((), device=self.device)  # a running mean
        self.resources = contextlib.ExitStack()  # what handlers hold until the run ends, however it does
        self._parameters = list(self.network.parameters())
        self.loss_function.to(self.device)
        self.network.train()
        with torch.no_grad():  # a loss that does not suit the data should say so before anything is written
            self._terms(default_collate([self.data_loader.dataset[0]]))  # type: ignore[union-attr]
        for handler in handlers:  # MONAI would attach them before it sets the network and the optimiser
            handler.attach(self)
        self.logger.disabled = True  # the `Log` handler reports progress, and errors reach the caller

    @full_precision()
    def run(self) -> None:  # type: ignore[override]
        with self.resources:
            super().run()

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Tensor]:
        self.optimizer.zero_grad()
        terms = self._terms(batchdata)
        loss = torch.stack(list(terms.values())).sum()
        loss.backward()
        self._limit_gradient()
        self.optimizer.step()
        return {name: value.detach() for name, value in {"loss": loss, **terms}.items()}

    def _terms(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        placed: Any = {key: value.to(self.device) for key, value in batch.items()}
        return self.loss_function(self.inferer(placed, self.network), placed)

    def _limit_gradient(self) -> None:
        """A limit that follows the gradient's own size suits any loss. It stays on the device, so nothing waits."""
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        distributed.average(gradients)
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        usual = torch.where(self.gradient_norm > 0, self.gradient_norm, norm)
        nn.utils.clip_grads_with_norm_(self._parameters, _GRADIENT_LIMIT * usual, norm, foreach=True)  # type: ignore[arg-type]
        self.gradient_norm = torch.lerp(usual, torch.minimum(norm, _GRADIENT_LIMIT * usual), 0.1)


class StagesInferer(Inferer):
    """Gives the loss the field after each stage of the network. With `implicit`, no member is held still."""

    def __init__(self, implicit: bool = False) -> None:
        self.implicit = flag("implicit", implicit)

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return network.training_outputs(inputs, self.implicit)


class RegisterInferer(Inferer):
    """Registers a pair exactly as `rankreg.register` does, with a network or with none."""

    def __init__(self, refine: bool = True) -> None:
        self.refine = flag("refine", refine)

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> Registration:
        images, refine = (inputs["fixed"]["image"], inputs["moving"]["image"]), self.refine or network is None
        # A network that is still learning would fail the quality checks on most pairs.
        return register(*images, network, refine=refine, device=kwargs["device"], check=False)


class PairEvaluator(Evaluator):
    """Registers each pair of a dataset, and scores it on the fixed scan's own grid.

    Without `with_model`, the network is left out. With `distances`, each pair's scores include surface distances.
    `state.metrics` gets the mean local "correlation" and, from the pairs that have labels, the mean "dice".
    """

    def __init__(
        self,
        device: torch.device,
        dataset: Dataset,
        network: BaseNet,
        inferer: Inferer,
        handlers: Sequence[Any] = (),
        distances: bool = False,
        with_model: bool = True,
    ) -> None:
        self.distances, self.resources = distances, contextlib.ExitStack()
        loader = DataLoader(dataset, batch_size=None, collate_fn=lambda pair: pair, generator=torch.Generator())
        super().__init__(device, loader, val_handlers=handlers, decollate=False)
        self.dataset: Any = dataset
        self.network, self.inferer, self.with_model = network, inferer, flag("with_model", with_model)
        self.scores: list[dict[str, float]] = []
        self.add_event_handler(Events.STARTED, self.scores.clear)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._average)
        self.logger.disabled = True

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        with self.resources:
            super().run(global_epoch)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        try:
            with self.mode(self.network):
                network: Any = self.network if self.with_model else None
                result = self.inferer(batchdata, network, device=self.state.device)
        except FloatingPointError as error:
            raise InputError("training has diverged; start again with a lower --learning_rate") from error
        scores = {"correlation": _correlation(result, batchdata)}
        truth, labels = batchdata["fixed"]["label"], batchdata["moving"]["label"]
        if truth is not None and labels is not None and len(truth.ids) > 1:
            warped = result.warp(labels, truth.grid)
            each = dice(truth, warped)
            scores |= {"dice": float(np.mean(list(each.values()))), **{f"dice_{k}": v for k, v in each.items()}}
            if self.distances:
                found = score_structures(truth, warped)
                scores |= {name: value for name in _DISTANCES if (value := mean_of(found, name)) is not None}
        self.scores.append(scores)
        return {"result": result, "scores": scores}

    def _average(self) -> None:
        for name in ("correlation", "dice"):
            if values := [scores[name] for scores in self.scores if name in scores]:
                self.state.metrics[name] = float(np.mean(values))


def _correlation(result: Registration, pair: Mapping[str, Any]) -> float:
    """Of the scans before noise was added, or a field would score by following the noise."""
    if "clean" not in pair["fixed"]:
        return result.correlation
    scans = (Scan.of([pair[role]["clean"]], device=result.scans[0].values.device) for role in ("fixed", "moving"))
    return result.solution.alignment(*scans).correlation(result.solution.same_contrast)
