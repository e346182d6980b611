"""The figures of motion correction. Run from the project's root:

python -m tests.benchmarks.series known SERIES [WARP_MM]    # error under a known rigid motion, or a known warp
python -m tests.benchmarks.series niimath SERIES NIIMATH    # time, beside `niimath -moco`
python -m tests.benchmarks.series enhancement SERIES        # the volume of an enhancing region
python -m tests.benchmarks.series recovery [FIRST_SEED]     # error and T1 on generated inversion-recovery series
python -m tests.benchmarks.series hearts DIASTOLE SYSTOLE   # Dice and Jacobian, with and without a kept volume
python -m tests.benchmarks.series scaling SERIES FRAMES [OPTION...]   # time and memory of the command
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import rankreg
import SimpleITK as sitk
from scipy import ndimage

from tests import series_phantoms as phantoms
from tests.support import array, as_itk, mean_dice, offsets, smooth_warp, voxel_centres, with_values


def known(series, warp_mm=0):
    """A rigid motion is given to the first frame, with fresh noise, so that the series' own motion does not count."""
    whole, random, warp_mm = sitk.ReadImage(series, sitk.sitkFloat32), np.random.default_rng(0), float(warp_mm)
    first = whole[..., 0]
    body = voxel_centres(first)[array(first) > array(first).mean()]
    points, frames, motions = body[random.choice(len(body), 1000)], [], []
    for index in range(whole.GetSize()[3]):
        if warp_mm:
            motion = smooth_warp(first, index, 1)
            length_mm = np.linalg.norm(offsets(motion, first), axis=-1).mean()
            motion.SetParameters(np.multiply(motion.GetParameters(), warp_mm / length_mm).tolist())
        else:
            motion = sitk.Euler3DTransform(body.mean(0), *np.radians(random.normal(0, 1, 3)), random.normal(0, 1, 3))
        frame = whole[..., index] if warp_mm else first
        values = array(sitk.Resample(frame, motion, sitk.sitkBSpline, useNearestNeighborExtrapolator=True))
        noise = 0 if warp_mm else random.normal(0, 0.01 * np.percentile(values, 99.5), values.shape)
        frames.append(with_values(first, values + noise))
        motions.append(motion)
    result, flip = rankreg.correct_motion(frames, "deformable" if warp_mm else "rigid"), np.array([-1, -1, 1])
    corrected = [transform(points * flip) * flip for transform in result.transforms]
    for name, in_frames in (("before", [points] * len(frames)), ("after", corrected)):
        places = np.array(
            [[*map(motion.TransformPoint, each)] for motion, each in zip(motions, in_frames, strict=True)]
        )
        print(f"{name}: a point wanders by {np.linalg.norm(places - places.mean(0), axis=-1).mean():.3f} mm")


def niimath(series, program):
    """From a file to a saved one, in each format. The median of five runs, after one to warm up."""
    for suffix, compressed in ((".nii", "0"), (".nii.gz", "1")):
        with tempfile.TemporaryDirectory() as folder:
            source, out, seconds = f"{folder}/series{suffix}", f"{folder}/corrected{suffix}", []
            nibabel.save(nibabel.load(series), source)
            for _ in range(6):
                began = time.perf_counter()
                rankreg.correct_motion(source).corrected.save(out)
                between = time.perf_counter()
                subprocess.run([program, source, "-moco", "-gz", compressed, out], check=True)
                seconds.append((between - began, time.perf_counter() - between))
        print("{}: rankreg {:.2f} s, niimath {:.2f} s".format(suffix, *np.median(seconds[1:], 0)))


def enhancement(series):
    """The largest connected regions among the 2% of voxels that brighten most."""
    result = rankreg.correct_motion(series, "deformable", reference=0)
    values = result.corrected.array
    gain = ndimage.gaussian_filter(values[len(values) // 2 :].mean(0) - values[0], (0, 1, 1))
    regions = ndimage.label(gain > np.percentile(gain, 98))[0]
    with tempfile.TemporaryDirectory() as folder:
        jacobians = np.stack([_jacobian(transform, Path(folder)) for transform in result.transforms])
    for region in np.argsort(-np.bincount(regions.ravel()))[1:4]:
        inside = regions == region
        size_ml = inside.sum() * result.series.grid.spacing_mm.prod() / 1000
        change = abs(jacobians[:, inside].mean(1) - 1)
        print(f"{size_ml:.1f} ml: its volume changes by {change[1:].mean():.1%} on average, {change.max():.1%} at most")


def recovery(first_seed=100):
    """Frame by frame, each frame is registered to the last, in which no tissue is nulled."""
    errors, t1 = {}, {}
    for seed in range(int(first_seed), int(first_seed) + 6):
        rng = np.random.default_rng(seed)
        motion = phantoms.breathing(rng)
        series = rankreg.Stack.read_series(phantoms.inversion_recovery(motion, rng))
        still = phantoms.inversion_recovery(phantoms.Breathing(0 * motion.amplitudes_mm), rng)
        last = series.frames[-1]
        pairs = {"subjects": "same", "contrast": "different"}
        methods = {
            "none": [rankreg.Transform.linear(series.grid, series.grid)] * len(series.frames),
            "register, frame by frame": [rankreg.register(last, frame, **pairs).transform for frame in series.frames],
            "motion, frame by frame": [
                rankreg.correct_motion([last, frame], "deformable", deformation="smooth", reference=0).transforms[1]
                for frame in series.frames
            ],
            "motion, to the mean": rankreg.correct_motion(series, "deformable", rank=0).transforms,
            "motion": rankreg.correct_motion(series, "deformable").transforms,
        }
        for name, transforms in methods.items():
            corrected = np.stack(
                [each.warp(frame).array for each, frame in zip(transforms, series.frames, strict=True)]
            )
            errors.setdefault(name, []).append(phantoms.wander_mm(motion, transforms))
            t1.setdefault(name, []).append(phantoms.t1_errors(motion, corrected, transforms, still))
    for name, each in errors.items():
        worst = max((abs(error), tissue) for tissues in t1[name] for tissue, error in tissues.items())
        wall = max(abs(tissues["myocardium"]) for tissues in t1[name])
        print(
            f"{name:25} {np.mean(each):.2f} mm ({max(each):.2f})  T1: myocardium {wall:.1%}, {worst[1]} {worst[0]:.1%}"
        )


def hearts(diastole, systole):
    rows = {}
    for path in sorted(Path(diastole, "images").iterdir()):
        images = [path, Path(systole, "images", path.name)]
        truth, labels = (sitk.ReadImage(Path(folder, "labels", path.name)) for folder in (diastole, systole))
        methods = {
            "register": rankreg.register(*images).transform,
            "motion": rankreg.correct_motion(images, "deformable", reference=0).transforms[1],
            "kept": rankreg.correct_motion(images, "deformable", reference=0, keep_volume=truth == 2).transforms[1],
        }
        for name, transform in methods.items():
            with tempfile.TemporaryDirectory() as folder:
                warped = sitk.Resample(labels, truth, as_itk(transform, Path(folder)), sitk.sitkNearestNeighbor)
                wall = _jacobian(transform, Path(folder))[array(truth) == 2]
            rows.setdefault(name, []).append([mean_dice(array(truth), array(warped)), *np.percentile(wall, [5, 95])])
    for name, each in rows.items():
        dice, low, high = np.transpose(each)
        print(
            f"{name:9} Dice {dice.mean():.3f}  Jacobian {low.mean():.2f} to {high.mean():.2f}  "
            f"(at worst {low.min():.2f} and {high.max():.2f})"
        )


def scaling(series, frames, *options):
    """The series is repeated to that many frames, and stored as float32."""
    image = nibabel.load(series)
    values = image.get_fdata(dtype=np.float32).T
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "series.nii")
        nibabel.save(nibabel.Nifti1Image(values[np.arange(int(frames)) % len(values)].T, image.affine), path)
        began = time.perf_counter()
        command = ["motion", path, *options, "--out", f"{folder}/out"]
        subprocess.run([sys.executable, "-m", "rankreg", *command], check=True)
        seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"{frames} frames, {path.stat().st_size / 2**30:.3f} GB: {seconds:.1f} s in all, "
            f"{used.ru_utime + used.ru_stime:.1f} s of the processor, at most {used.ru_maxrss / 2**20:.2f} GB"
        )


def _jacobian(transform, folder):
    """From the saved field, by central differences. ITK's own filter ignores the grid's direction."""
    transform.save(folder / "field.nii")
    field = sitk.ReadImage(folder / "field.nii")
    in_voxels = array(field) @ np.reshape(field.GetDirection(), (3, 3)) / field.GetSpacing()
    return np.linalg.det(np.stack(np.gradient(in_voxels, axis=(2, 1, 0)), -1) + np.eye(3))


if __name__ == "__main__":
    {job.__name__: job for job in (known, niimath, enhancement, recovery, hearts, scaling)}[sys.argv[1]](*sys.argv[2:])
