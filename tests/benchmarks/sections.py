"""Landmark error over all pairs of differently stained sections, as a share of the diagonal.

Usage: python tests/benchmarks/sections.py FOLDER [PEER_PYTHON]
FOLDER holds NAME.jpg and NAME.csv, with x and y in pixels. PEER_PYTHON has ANTsPy and ITKElastix, which get the grey
images, with settings that suit sections: an affine stage, then a deformable one.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rankreg
import SimpleITK as sitk

PEERS = """
import json, sys, time, ants, itk, numpy as np, pandas as pd
fixed, moving, points = (np.load(f"{name}.npy") for name in ("fixed", "moving", "points"))

def with_ants(metric):
    pair = [ants.from_numpy(image.T.copy()) for image in (fixed, moving)]
    settings = {"syn_metric": metric, "syn_sampling": 4, "reg_iterations": (100, 70, 50, 20, 0)}
    files = ants.registration(*pair, "SyN", outprefix="ants", random_seed=1, **settings)["fwdtransforms"]
    return ants.apply_transforms_to_points(2, pd.DataFrame(points, columns=["x", "y"]), files).to_numpy()

def with_elastix(metric):
    settings, pair = itk.ParameterObject.New(), [itk.image_from_array(image) for image in (fixed, moving)]
    for stage in (settings.GetDefaultParameterMap("affine", 6), settings.GetDefaultParameterMap("bspline", 4, 64.0)):
        stage["Metric"] = [metric, *stage["Metric"][1:]]
        settings.AddParameterMap(stage)
    found = itk.elastix_registration_method(*pair, parameter_object=settings)[1]
    field = itk.array_from_image(itk.transformix_deformation_field(pair[1], found))
    return points + field[tuple(points.round().astype(int).T[::-1])]

results = {}
for name, run, setting in (
    ("ANTs SyN, CC", with_ants, "CC"),
    ("elastix, MI", with_elastix, "AdvancedMattesMutualInformation"),
    ("elastix, correlation", with_elastix, "AdvancedNormalizedCorrelation"),
):
    began = time.perf_counter()
    results[name] = run(setting).tolist(), time.perf_counter() - began
json.dump(results, open("results.json", "w"))
"""


def landmarks(picture):
    return np.loadtxt(picture.with_suffix(".csv"), delimiter=",", skiprows=1)


def ours(fixed, moving):
    began = time.perf_counter()
    result = rankreg.register(fixed, moving)
    indices = np.pad(landmarks(fixed), ((0, 0), (0, 1)))[:, ::-1]
    found = result.moving.grid.indices_of(result.transform(result.fixed.grid.points_at(indices)))
    return found[:, :0:-1], time.perf_counter() - began


def peers(python, fixed, moving):
    with tempfile.TemporaryDirectory() as scratch:
        for name, picture in (("fixed", fixed), ("moving", moving)):
            grey = rankreg.Image.read(picture).values[0].numpy()
            np.save(Path(scratch, name), grey.max() - grey)  # dark glass, as their padding is
        np.save(Path(scratch, "points"), landmarks(fixed))
        subprocess.run([python, "-c", PEERS], cwd=scratch, check=True)
        return json.loads(Path(scratch, "results.json").read_text())


def main(folder, python=None):
    errors, seconds = {}, {}
    for fixed, moving in itertools.combinations(sorted(Path(folder).glob("*.jpg")), 2):
        found = {"before": (landmarks(fixed), 0), "rankreg": ours(fixed, moving)}
        found |= peers(python, fixed, moving) if python else {}
        diagonal = np.hypot(*sitk.ReadImage(fixed).GetSize())
        for name, (points, took) in found.items():
            error = np.median(np.linalg.norm(points - landmarks(moving), axis=1))
            errors.setdefault(name, []).append(100 * error / diagonal)
            seconds.setdefault(name, []).append(took)
        print(fixed.stem, moving.stem, *(f"{each[-1]:.2f}" for each in errors.values()), flush=True)
    for name, each in errors.items():
        print(f"{name}: median {np.median(each):.3f}%, worst {max(each):.2f}%, {np.median(seconds[name]):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
