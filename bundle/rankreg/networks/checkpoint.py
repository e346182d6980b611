"""Saving and loading trained networks. Loading never runs code."""

import dataclasses
import functools
import io
import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rankreg.errors import InputError
from rankreg.io.atomic import replacing
from rankreg.io.paths import FilePath, path_of
from rankreg.networks.base import BaseNet, text_as_tensor
from rankreg.networks.cascade import RegistrationNet
from rankreg.networks.record import Anatomy, TrainingRecord
from rankreg.networks.residual import ResidualNet

MODEL_FILE = Path("models", "model.pt")
_NETWORKS: dict[int, type[BaseNet]] = {kind.format: kind for kind in (RegistrationNet, ResidualNet)}
_ANY_SIZE = 2.0  # a checkpoint with no record takes scans within this factor of its grid


def save_state(path: Path, state: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch would report a full disk as a fault of its own
    torch.save(state, content)
    with replacing(path) as partial:
        partial.write_bytes(content.getbuffer())


def save_network(path: Path, weights: dict[str, Any], record: TrainingRecord) -> None:
    save_state(path, weights | {"record": text_as_tensor(json.dumps(dataclasses.asdict(record)))})


def load_state(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, "cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, KeyError, IndexError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"{path}: not a readable checkpoint of plain tensors") from error


def model_file(model: FilePath) -> Path:
    """The checkpoint in the folder of a training run or an exported bundle; or `model` itself, if it is a file."""
    path = path_of(model)
    path = path if path.is_file() else path / MODEL_FILE
    if not path.is_file():
        raise InputError(f"{model}: holds no trained model ({MODEL_FILE})")
    return path


def load_network(model: FilePath, device: torch.device | str = "cpu") -> BaseNet:
    path = model_file(model)
    return _loaded(path.resolve(), path.stat().st_mtime_ns, str(device))


@functools.lru_cache(maxsize=2)
def _loaded(path: Path, modified: int, device: str) -> BaseNet:
    state = load_state(path)
    try:
        settings = _as_json(state["settings"])
        version = settings.pop("format")
        if version in _NETWORKS:
            network = _NETWORKS[version](**settings)
            record = state.pop("record", None)
            network.record = _guessed_record(network) if record is None else TrainingRecord.from_dict(_as_json(record))
            network.load_state_dict(state)
            return network.to(device).eval().requires_grad_(False)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path}: the checkpoint does not fit a rankreg network") from error
    raise InputError(f"{path}: the checkpoint has format {version}, which this rankreg does not know; upgrade it")


def _as_json(text: torch.Tensor) -> Any:
    return json.loads(bytes(text.tolist()))


def _guessed_record(network: BaseNet) -> TrainingRecord:
    """0.3.0 kept none, but its networks' grids were the size of their scans."""
    if not isinstance(network, RegistrationNet) or network.planar:
        return TrainingRecord()
    return TrainingRecord([Anatomy.of_size(np.multiply(network.shape, network.spacing_mm), _ANY_SIZE)])
