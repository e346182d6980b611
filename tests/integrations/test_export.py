import json

import numpy as np
import pytest
import rankreg
import torch
from monai import bundle
from rankreg.cli import main
from rankreg.networks.checkpoint import load_network
from support import ROOT, SHARED, array, make_folder, needs_shared, run_bundle


@pytest.fixture(
    scope="module", params=["mvmm", *(pytest.param(name, marks=pytest.mark.slow) for name in ("rician", "cascade"))]
)
def folder(tmp_path_factory, request):
    """Holds data/, run/ and its export, exported/."""
    folder = tmp_path_factory.mktemp("export")
    options = {
        "steps": 30,
        "validations": 1,
        "validation_pairs": 1,
        "noise_sigma": 0.01,
        "bending_weight": 0.01,
        "network_def#width": 8,
    }
    options |= {"network_def#scales": [1], "learning_rate": 0.005} if request.param == "cascade" else {}
    run_bundle(
        "training",
        "train",
        request.param,
        dataset_dir=make_folder(folder / "data", range(6)),
        output_dir=folder / "run",
        **options,
    )
    assert main(["export", str(folder / "run"), "--out", str(folder / "exported"), "--onnx"]) == 0
    return folder


def test_monais_checks_pass(folder):
    configs, meta = folder / "exported/configs", str(folder / "exported/configs/metadata.json")
    bundle.verify_net_in_out("network_def", meta, str(configs / "inference.json"), device="cpu")
    for name, kind in (("train", "train"), ("inference", "infer")):
        workflow = bundle.ConfigWorkflow(str(configs / f"{name}.json"), meta, workflow_type=kind)
        workflow.initialize()
        assert not workflow.check_properties()
    loaded, own = bundle.load("exported", bundle_dir=folder, device="cpu").eval(), load_network(folder / "run")
    pair = torch.rand(1, 2, *own.shape)
    torch.testing.assert_close(loaded(pair), own(pair))


@needs_shared
def test_the_metadata_fits_monais_schema(folder):
    bundle.verify_metadata(str(folder / "exported/configs/metadata.json"), str(SHARED / "bundle_meta_schema.json"))


def test_onnxruntime_gives_the_same_field(folder):
    onnxruntime = pytest.importorskip("onnxruntime", reason="it has no build for Python 3.15 yet")
    network, session = load_network(folder / "run"), onnxruntime.InferenceSession(folder / "exported/models/model.onnx")
    pair = torch.rand(1, 2, *network.shape, generator=torch.Generator().manual_seed(1))
    [field] = session.run(["pred"], {"image": pair.numpy()})
    assert abs(field).max() > 0.01
    np.testing.assert_allclose(field, network(pair), atol=2e-4)


def test_the_bundle_stands_alone_and_names_no_scan(folder, tmp_path, monkeypatch):
    fixed, moving = sorted((folder / "data/images").iterdir())[:2]
    monkeypatch.chdir(folder / "exported")
    bundle.run(
        "inference",
        config_file="configs/inference.json",
        fixed=str(fixed),
        moving=str(moving),
        output_dir=str(tmp_path),
    )
    expected = rankreg.register(fixed, moving, folder / "run").warped.values
    np.testing.assert_allclose(array(tmp_path / "case01_to_case00/warped.nii.gz"), expected, atol=1e-2)
    texts = [path.read_text("utf-8") for path in (folder / "exported").rglob("*") if path.suffix in (".json", ".md")]
    assert not any("case0" in text or str(folder) in text for text in texts)
    assert "Apache License" in (folder / "exported/LICENSE").read_text()
    assert json.loads((folder / "exported/configs/metadata.json").read_text())["version"] == rankreg.__version__


def test_overwriting_replaces_an_export_and_nothing_else(folder, tmp_path):
    (tmp_path / "LICENSE").write_text("mine")
    assert main(["export", str(folder / "run"), "--out", str(tmp_path), "--overwrite"]) == 2
    assert (tmp_path / "LICENSE").read_text() == "mine"
    command = ["export", str(folder / "run"), "--out", str(tmp_path / "new")]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 2, 0]


def test_init_hands_out_the_repositorys_configs(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    for config in (ROOT / "configs").glob("*.*"):
        assert (tmp_path / "configs" / config.name).read_bytes() == config.read_bytes()
    assert main(["init", str(tmp_path)]) == 2
