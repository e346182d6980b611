"""Saving and loading trained networks. Loading never runs code."""

import functools
import io
import json
import pickle
from pathlib import Path
from typing import Any

import torch

from rankreg.errors import InputError
from rankreg.io.atomic import replacing
from rankreg.io.paths import FilePath, path_of
from rankreg.networks.cascade import FORMAT, RegistrationNet

MODEL_FILE = Path("models", "model.pt")


def save_state(path: Path, state: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch would report a full disk as a fault of its own
    torch.save(state, content)
    with replacing(path) as partial:
        partial.write_bytes(content.getbuffer())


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


def load_network(model: FilePath, device: torch.device | str = "cpu") -> RegistrationNet:
    path = model_file(model)
    return _loaded(path.resolve(), path.stat().st_mtime_ns, str(device))


@functools.lru_cache(maxsize=2)
def _loaded(path: Path, modified: int, device: str) -> RegistrationNet:
    state = load_state(path)
    try:
        settings = json.loads(bytes(state["settings"].tolist()))
        version = settings.pop("format")
        if version == FORMAT:
            network = RegistrationNet(**settings)
            network.load_state_dict(state)
            return network.to(device).eval().requires_grad_(False)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path}: the checkpoint does not fit a rankreg network") from error
    raise InputError(f"{path}: the checkpoint has format {version}, and this rankreg reads format {FORMAT}; upgrade it")
