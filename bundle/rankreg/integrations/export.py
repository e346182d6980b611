"""A training run as a bundle in the layout of MONAI's model zoo. It holds no scan's name and no path of the run's."""

import json
import shutil
import string
from importlib import resources
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser

import rankreg
from rankreg.errors import InputError, needed
from rankreg.integrations.project import licence_file, packaged_configs
from rankreg.io.atomic import write_text
from rankreg.io.output import staged_output
from rankreg.io.paths import FilePath, path_of
from rankreg.networks import BaseNet, RegistrationNet, ResidualNet
from rankreg.networks.checkpoint import MODEL_FILE, load_network
from rankreg.training.run import read_record

_CONFIGS = ("train.json", "inference.json", "logging.conf", "metadata.json")
_FILES = ("LICENSE", "docs/README.md", "models/model.onnx", MODEL_FILE.as_posix())
_OUTPUTS = (*_FILES, *(f"configs/{name}" for name in _CONFIGS))
_EXPORTED = "Exported from a training run."
_START = {
    RegistrationNet: "The scans' centres must be matched.",
    ResidualNet: "The moving scan must first be registered with no model; the network finds what is left.",
}
_ONNX_OPSET = 20  # the first whose GridSample takes volumes


def export_bundle(run: FilePath, out: FilePath, *, onnx: bool = False, overwrite: bool = False) -> None:
    run = path_of(run)
    record, network = read_record(run), load_network(run)
    if not record["finished"]:
        raise InputError(f"{run}: this run has not finished; resume it first")
    if onnx:
        needed("onnxscript", "onnx")
    with staged_output(out, _OUTPUTS, overwrite, [run / MODEL_FILE]) as scratch:
        for name, config in _configs(network, record).items():
            write_text(scratch / "configs" / f"{name}.json", json.dumps(config, indent=4) + "\n")
        shutil.copy(packaged_configs() / "logging.conf", scratch / "configs")
        write_text(scratch / "docs" / "README.md", _model_card(network, record))
        shutil.copyfile(licence_file(), scratch / "LICENSE")
        (scratch / MODEL_FILE).parent.mkdir()
        shutil.copy(run / MODEL_FILE, scratch / MODEL_FILE)
        if onnx:
            example, path = torch.rand(1, 2, *network.shape), scratch / MODEL_FILE.with_suffix(".onnx")
            names: dict[str, Any] = {"input_names": ["image"], "output_names": ["pred"]}
            torch.onnx.export(
                network, (example,), path, opset_version=_ONNX_OPSET, external_data=False, verbose=False, **names
            )


def _configs(network: BaseNet, record: dict[str, Any]) -> dict[str, Any]:
    """The packaged configs, with this network spelt out, as MONAI's tools build it from `network_def`."""
    inference, overlay, metadata = (
        json.loads((packaged_configs() / f"{name}.json").read_bytes()) for name in ("inference", "exported", "metadata")
    )
    settings = json.loads(network.settings_text)
    del settings["format"]
    definition = {"network_def": {"_target_": f"rankreg.networks.{type(network).__name__}", **settings}}
    del inference["finished_run"]
    inference["handlers"].append("@loader")
    for part in metadata["network_data_format"].values():
        next(iter(part.values()))["spatial_shape"] = settings["shape"]
    metadata |= {
        "description": "A network that registers two scans, trained with rankreg.",
        "data_source": "See docs/README.md.",
        "changelog": {metadata["version"]: _EXPORTED},
        "eval_metrics": {f"validation_{record['metric']}": round(record["after"], 4)},
    }
    train = _training_config(network, settings, record["settings"])
    return {"train": train, "inference": inference | overlay | definition, "metadata": metadata}


def _training_config(network: BaseNet, settings: dict[str, Any], run: dict[str, Any]) -> dict[str, Any]:
    """It trains a network of the same kind. With no data it builds this very one, as `monai.bundle.load` needs."""
    overlays = {"train": True, "cascade": isinstance(network, RegistrationNet), "mvmm": "labelled" in network.traits}
    train = ConfigParser.load_config_files([packaged_configs() / f"{name}.json" for name in overlays if overlays[name]])
    train |= {name: run[name] for name in ("members", "noise", "noise_sigma") if name in run}
    train["slices"] = "slices" in network.traits
    train["cohort"] |= {"shape": settings["shape"], "spacing_mm": settings["spacing_mm"]}
    definition = train["network_def"]
    definition |= {name: settings[name] for name in ("width", "scales") if name in settings}
    for name in settings.keys() & {"classes", "merged", "across_contrasts"}:
        definition[name] = f"$({definition[name].removeprefix('$')}) if @dataset_dir else {settings[name]}"
    return train


def _model_card(network: BaseNet, record: dict[str, Any]) -> str:
    settings = record["settings"]
    baseline = "before training" if network.record.without_model is None else "with no model"
    noise = "none" if str(settings["noise"]).lower() == "none" else f"{settings['noise']}, σ {settings['noise_sigma']}"
    return string.Template(resources.files(__package__).joinpath("model_card.md").read_text("utf-8")).substitute(
        version=rankreg.__version__,
        shape="×".join(map(str, network.shape)),
        spacing_mm="×".join(f"{side:g}" for side in np.atleast_1d(network.spacing_mm)),
        start=_START[type(network)],
        scans=f"{len(settings['training_scans'])} {'scans' if settings['dataset_dir'] else 'generated phantoms'}",
        labels="with" if "labelled" in network.traits else "without",
        steps=record["steps"],
        loss=settings["loss"],
        noise=noise,
        held_out=len(set(settings["validation_scans"]) - set(settings["training_scans"])),
        score=f"{record['metric']} {record['after']:.3f}, against {record['before']:.3f} {baseline}",
    )
