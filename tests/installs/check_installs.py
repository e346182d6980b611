"""The committed product, installed outside the checkout. It builds wheels, so it is not part of the usual test run.

Usage: pytest tests/installs/check_installs.py
"""

import os
import subprocess
import sys

import pytest
from support import ROOT, itk_phantom, write


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_registers_trains_and_exports(tmp_path, way):
    def python(*arguments, **environment):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    source = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", source)
        [source] = (tmp_path / "dist").iterdir()
    python("-m", "pip", "install", "--no-deps", "--target", "site", source)
    site = {"PYTHONPATH": str(tmp_path / "site")}
    assert python("-c", "import rankreg; print(rankreg.__file__)", **site).startswith(str(tmp_path))
    modules = [
        {path.relative_to(top) for path in top.rglob("*.py")}
        for top in (tmp_path / "site/rankreg", ROOT / "bundle/rankreg")
    ]
    assert modules[0] == modules[1]
    fixed, moving = (write(itk_phantom(seed)[0], tmp_path / f"{seed}.nii") for seed in (0, 1))
    python("-m", "rankreg", "register", fixed, moving, "--out", "out", **site)
    python("-m", "rankreg", "init", ".", **site)
    training = (
        "-m monai.bundle run training --config_file configs/train.json --output_dir run --steps 5 --validations 1"
    )
    assert "The model is in" in python(*training.split(), **site)
    python("-m", "rankreg", "export", "run", "--out", "exported", **site)
    assert "Apache License" in (tmp_path / "exported/LICENSE").read_text()
    assert (tmp_path / "out/report.html").exists()
