"""The usual other way to do each job of features.py, which starts this in the peers' own Python.

Usage: python alternatives.py FUNCTION ARGUMENT...
It prints the job's seconds, without those of importing its library.
"""

import importlib
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

LIBRARIES = {"greedy": "picsl_greedy", "ants": "ants"}  # by the first word of a function's name
SETTINGS = "-m NCC 2x2x2 -n 100x50x10"


def _greedy(words):
    from picsl_greedy import Greedy3D

    Greedy3D().execute(f"-V 0 -float {words}")


def _greedy_pair(fixed, moving, more=""):
    _greedy(f"-i {fixed} {moving} {SETTINGS} -a -dof 12 -ia-image-centers -o affine.mat")
    _greedy(f"-i {fixed} {moving} {SETTINGS} -it affine.mat -o warp.nii.gz {more}")


def greedy_register(fixed, moving):
    _greedy_pair(fixed, moving, "-oinv inverse.nii.gz")
    _greedy(f"-rf {fixed} -rm {moving} warped.nii.gz -rj jacobian.nii.gz -r warp.nii.gz affine.mat")


def greedy_rigid(fixed, moving):
    _greedy(f"-i {fixed} {moving} -m NMI -n 100x50x10 -a -dof 6 -ia-image-centers -o affine.mat")
    _greedy(f"-rf {fixed} -rm {moving} warped.nii.gz -r affine.mat")


def greedy_cohort(cases):
    for line in Path(cases).read_text().splitlines()[1:]:
        greedy_register(*line.split(",")[1:])


def greedy_vote(target, atlases):
    votes = []
    for image in Path(atlases, "images").iterdir():
        _greedy_pair(target, image)
        _greedy(f"-rf {target} -ri NN -rm {atlases}/labels/{image.name} vote.nii -r warp.nii.gz affine.mat")
        votes.append(sitk.ReadImage("vote.nii", sitk.sitkUInt16))
    sitk.WriteImage(sitk.LabelVoting(votes), "out.nii.gz")


def ants_template(folder):
    import ants

    images = [ants.image_read(str(path)) for path in Path(folder, "images").iterdir()]
    ants.image_write(ants.build_template(image_list=images, output_dir="ants"), "out.nii.gz")


def ants_sections(*pictures):
    import ants

    greys = [sitk.GetArrayFromImage(sitk.ReadImage(path)).mean(2, np.float32) for path in pictures]
    found = ants.registration(*map(ants.from_numpy, greys), "SyN", outprefix="ants")
    ants.image_write(found["warpedmovout"], "out.nii.gz")


def ants_series(matrix, series, reference):
    import ants

    moved = ants.apply_transforms(ants.image_read(reference), ants.image_read(series), [matrix], imagetype=3)
    ants.image_write(moved, "out.nii.gz")


def niimath_motion(series):
    subprocess.run([Path(sys.executable).with_name("niimath"), series, "-moco", "out.nii.gz"], check=True)


def _field(path):
    return sitk.ReadImage(path, sitk.sitkVectorFloat64)


def itk_apply(field, image, interpolator):
    vectors = _field(field)
    grid = vectors.GetOrigin(), vectors.GetSpacing(), vectors.GetDirection()
    size, transform = vectors.GetSize(), sitk.DisplacementFieldTransform(vectors)
    moved = sitk.Resample(sitk.ReadImage(image), size, transform, getattr(sitk, interpolator), *grid)
    sitk.WriteImage(moved, "out.nii.gz")


def itk_invert(field):
    sitk.WriteImage(sitk.InvertDisplacementField(sitk.ReadImage(field)), "out.nii.gz")


def itk_points(inverse_field, points):
    transform = sitk.DisplacementFieldTransform(_field(inverse_field))
    in_lps = np.loadtxt(points, delimiter=",", skiprows=1) * [-1, -1, 1]
    np.savetxt("out.csv", [transform.TransformPoint(point) for point in in_lps.tolist()], delimiter=",")


def itk_dicom(matrix, folder):
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder))
    sitk.WriteImage(sitk.Resample(image, sitk.ReadTransform(matrix)), "out.nii.gz")


def itk_scores(*files):
    truth, found = (sitk.ReadImage(path, sitk.sitkUInt8) for path in files)
    sitk.LabelOverlapMeasuresImageFilter().Execute(truth, found)
    for label in np.unique(sitk.GetArrayViewFromImage(truth))[1:].tolist():
        sitk.HausdorffDistanceImageFilter().Execute(truth == label, found == label)


def itk_jacobian(field):
    sitk.StatisticsImageFilter().Execute(sitk.DisplacementFieldJacobianDeterminant(sitk.ReadImage(field)))


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    importlib.import_module(LIBRARIES.get(name.split("_")[0], "SimpleITK"))
    began = time.perf_counter()
    globals()[name](*arguments)
    print(time.perf_counter() - began)
