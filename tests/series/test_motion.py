"""Motion correction, against motion that SimpleITK applied or that is known in closed form."""

import base64
import csv
import io
import json
import re
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import rankreg
import series_phantoms as phantoms
import SimpleITK as sitk
from rankreg.registration.planning import series_rules
from rankreg.registration.stages.frames import projection_weights
from scipy.spatial.transform import Rotation
from support import array, command, csv_rows, itk_phantom, moved, with_values, write, write_dicom

LPS = np.array([-1, -1, 1])
POINTS = np.random.default_rng(0).uniform(-35, 35, (40, 3))


def series_of(image, motions):
    """Frame n shows at motions[n](p) what the image shows at p."""
    frames = [
        sitk.Resample(image, each.GetInverse(), sitk.sitkBSpline, useNearestNeighborExtrapolator=True)
        for each in motions
    ]
    return sitk.JoinSeries(frames, 0, 2.5)


def shaken(count, size=1.0):
    """The first frame is still. Turns are about the phantom's centre, in LPS."""
    rng = np.random.default_rng(count)
    turns, shifts = rng.normal(0, 0.03 * size, (count - 1, 3)), rng.normal(0, 2 * size, (count - 1, 3))
    others = [sitk.Euler3DTransform((0, 0, 0), *turn, shift) for turn, shift in zip(turns, shifts, strict=True)]
    return [sitk.Euler3DTransform(), *others]


def shifted(shifts_mm):
    return [sitk.TranslationTransform(3, (-float(shift), 0, 0)) for shift in shifts_mm]


def through(motion, points=POINTS):
    return np.array([motion.TransformPoint(point) for point in points])


def worst_mm(transforms, motions, points=POINTS):
    errors = [each(points * LPS) * LPS - through(motion) for each, motion in zip(transforms, motions, strict=True)]
    return np.linalg.norm(errors, axis=2).mean(1).max()


@pytest.fixture(scope="module")
def head():
    return itk_phantom(3)[0]


def test_the_command_writes_the_series_its_transforms_and_its_motion(here, head):
    motions = shaken(6)
    write(series_of(head, motions), "bold<b>.nii.gz")
    assert command("motion bold<b>.nii.gz --reference 0 --out out") == 0

    corrected, series = sitk.ReadImage("out/corrected.nii.gz"), sitk.ReadImage("bold<b>.nii.gz")
    assert corrected.GetSpacing() == (4, 4, 4, 2.5)
    rows = list(csv.DictReader(Path("out/motion.tsv").read_text().splitlines(), delimiter="\t"))
    truths = []
    for frame, motion in enumerate(motions):
        saved = sitk.ReadTransform(f"out/transforms/frame_{frame:04d}.tfm")
        assert abs(through(saved) - through(motion)).max() < 0.25
        once = array(sitk.Resample(series[:, :, :, frame], saved))
        np.testing.assert_allclose(
            array(corrected)[frame][3:-3, 3:-3, 3:-3], once[3:-3, 3:-3, 3:-3], atol=1e-3 * once.max()
        )
        turn = Rotation.from_matrix(np.reshape(motion.GetMatrix(), (3, 3)) * LPS * LPS[:, None])
        truths.append([*motion.GetTranslation() * LPS, *turn.as_euler("xyz")])
    found = np.array([[float(row[f"{kind}_{axis}"]) for kind in ("trans", "rot") for axis in "xyz"] for row in rows])
    assert (abs(found - truths) < [0.1] * 3 + [0.004] * 3).all()
    assert rows[0]["framewise_displacement"] == "n/a"
    power = abs(np.diff(truths, axis=0)) @ [1, 1, 1, 50, 50, 50]
    np.testing.assert_allclose([float(row["framewise_displacement"]) for row in rows[1:]], power, atol=0.4)

    summary, report = json.loads(Path("out/result.json").read_text()), Path("out/report.html").read_text()
    assert not summary["doubts"] and summary["correlation_after"] > summary["correlation_before"]
    assert "bold&lt;b&gt;" in report and "bold<b>" not in report and "://" not in report
    pictures = [PIL.Image.open(io.BytesIO(base64.b64decode(png))) for png in re.findall(r'png;base64,(.*?)"', report)]
    assert sorted(picture.n_frames for picture in pictures) == [1] * 6 + [6] * 3
    assert command("motion bold<b>.nii.gz --out out") == 2


def test_a_series_reaches_a_template_in_one_resampling(here, head):
    motions, (template, to_template) = shaken(3), moved(head, (5, 3, -2), degrees=6)
    series = series_of(head, motions)
    write(series, "bold.nrrd")
    sitk.WriteTransform(to_template.GetInverse(), "to_bold.tfm")
    assert command("motion bold.nrrd --reference 0 --out out") == 0
    grid = write(template, "template.nii")
    assert command(f"apply to_bold.tfm --then out/transforms bold.nrrd --reference {grid} --out placed.nii") == 0
    for frame, placed in enumerate(array(sitk.ReadImage("placed.nii"))):
        chain = sitk.CompositeTransform([motions[frame], to_template.GetInverse()])
        once = array(sitk.Resample(series[:, :, :, frame], template, chain))
        assert abs(placed - once)[3:-3, 3:-3, 3:-3].mean() < 0.003 * once.max()


def test_the_common_space_is_the_mean_by_default(head):
    found = rankreg.correct_motion(series_of(head, shifted([0, 1, 2, 3, 9])))
    assert worst_mm(found.transforms, shifted([-3, -2, -1, 0, 6])) < 0.15


@pytest.mark.parametrize(("transform", "limit_mm"), [("rigid", 0.5), ("deformable", 1)])  # voxels are 4 mm
def test_large_motion_is_found_from_a_list_of_files(here, head, transform, limit_mm):
    motions = shaken(5, size=3)
    series = series_of(head, motions)
    files = [write(series[:, :, :, frame], f"{frame}.nrrd") for frame in range(5)]
    assert worst_mm(rankreg.correct_motion(files, transform, reference=0).transforms, motions) < limit_mm


@pytest.mark.parametrize("transform", ["rigid", "deformable"])
def test_an_image_can_be_the_reference(head, transform):
    motions, (reference, to_reference) = shaken(3), moved(head[2:-2, 1:-1, :], (9, -6, 4), degrees=8)
    found = rankreg.correct_motion(series_of(head, motions), transform, reference=reference)
    assert found.corrected.array.shape == (3, *array(reference).shape)
    assert worst_mm(found.transforms, motions, through(to_reference)) < 0.6


def test_a_wide_reference_raises_no_doubt(head):
    reference = sitk.ConstantPad(head, (25, 25, 25), (25, 25, 25))
    assert not rankreg.correct_motion(series_of(head, shaken(3, size=0.1)), reference=reference).doubts


def test_dicom_keeps_its_uneven_times(here, head):
    motions = shifted([0, 2, -3])
    series = series_of(head, motions)
    for frame, clock in enumerate(("101500", "101503", "101610")):
        for path in write_dicom(series[:, :, :, frame], here / "dicom" / clock).iterdir():
            tags = pydicom.dcmread(path)
            tags.AcquisitionTime, tags.SOPInstanceUID = clock, f"{tags.SOPInstanceUID}.{clock}"
            tags.save_as(path)
    found = rankreg.correct_motion("dicom", reference=0)
    assert worst_mm(found.transforms, motions) < 0.15
    found.corrected.save("corrected.seq.nrrd")
    assert rankreg.Stack.read_series("corrected.seq.nrrd").timing.seconds == (0, 3, 70)


def test_a_long_series_whose_contrast_turns_over(head):
    """More frames than make up a target. Bright tissue fades as dark tissue brightens, and one frame has a hole."""
    image = head[::2, ::2, ::2]
    motions, series = shaken(40), []
    for share, motion in zip(np.linspace(0, 1, 40), motions, strict=True):
        values = array(image) / array(image).max()
        frame = with_values(image, (1 - share) * values + share * np.sin(3 * values))
        series.append(series_of(frame, [motion])[:, :, :, 0])
    series[7][8:11, 8:11, 5:8] = np.nan
    found = rankreg.correct_motion(series, reference=0)
    assert "ToLowRank" in [stage["stage"] for stage in found.summary()["stages"]]
    assert worst_mm(found.transforms, motions) < 1.2  # voxels are 8 mm
    assert "1 frames have voxels that are NaN" in found.notes[0]


def test_a_target_is_the_projection_on_the_other_frames_components():
    frames = np.random.default_rng(0).normal(size=(7, 50))
    others = np.arange(7) != 2
    components = np.linalg.svd(frames[others], full_matrices=False)[2][:3]
    weights = projection_weights(frames @ frames.T, frames @ frames[2], others, 3)
    np.testing.assert_allclose(weights @ frames, frames[2] @ components.T @ components, atol=1e-4)


def test_breathing_is_removed_while_contrast_passes_through_zero():
    rng = np.random.default_rng(7)
    motion = phantoms.breathing(rng)
    found = rankreg.correct_motion(phantoms.inversion_recovery(motion, rng), "deformable")
    assert phantoms.wander_mm(motion, found.transforms) < 0.7  # of about 3 mm
    still = phantoms.inversion_recovery(phantoms.Breathing(0 * motion.amplitudes_mm), rng)
    assert abs(phantoms.t1_errors(motion, found.corrected.array, found.transforms, still)["myocardium"]) < 0.02
    assert not found.doubts


def test_smoothing_keeps_a_drift_and_damps_a_tremor(head):
    drift, tremor = np.arange(9) - 4, np.array([0, 1, 0, -1, 0, 1, 0, -1, 0])
    found = rankreg.correct_motion(series_of(head, shifted(drift + tremor)), smooth=1)
    gain = np.exp(-((np.pi / 2) ** 2) / 2)  # of a Gaussian, at a period of four frames
    np.testing.assert_allclose([row["trans_x"] for row in found.motion], drift + gain * tremor, atol=0.08)


def test_a_cycle_is_smoothed_across_its_ends(head):
    wave = 3 * np.cos(2 * np.pi * np.arange(8) / 8)
    found = rankreg.correct_motion(series_of(head, shifted(wave)), smooth=1, cyclic=True)
    gain = np.exp(-((np.pi / 4) ** 2) / 2)
    np.testing.assert_allclose([row["trans_x"] for row in found.motion], gain * wave, atol=0.08)


@pytest.mark.parametrize("flipped", [False, True])
def test_gradients_are_turned_with_their_frames(here, head, flipped):
    """The head turns by 10° from right towards front, so a gradient to the right points 10° backwards in it."""
    turn = sitk.Euler3DTransform((0, 0, 0), 0, 0, np.radians(10))
    write(series_of(head, [sitk.Euler3DTransform(), turn]), "dwi.nii.gz")
    image = nibabel.as_closest_canonical(nibabel.load("dwi.nii.gz"))
    nibabel.save(image.slicer[::-1] if flipped else image, "dwi.nii.gz")
    Path("dwi.bvec").write_text("0 -1\n0 0\n0 0\n")  # either way, FSL's first axis runs to the left
    Path("dwi.bval").write_text("0 1000\n")
    assert command("motion dwi.nii.gz --reference 0 --out out") == 0
    expected = [[0, 0, 0], [-np.cos(np.radians(10)), -np.sin(np.radians(10)), 0]]
    np.testing.assert_allclose(np.loadtxt("out/corrected.bvec").T, expected, atol=0.005)
    assert Path("out/corrected.bval").read_text() == "0 1000\n"


@pytest.mark.parametrize("space", ["--reference 0", ""])
def test_labels_follow_a_beating_wall_that_keeps_its_volume(here, space):
    series, labels, inner = phantoms.beating_ring()
    nibabel.save(series, "cine.nii")
    nibabel.save(labels, "labels.nii")
    nibabel.save(nibabel.Nifti1Image((labels.get_fdata() == 1).astype(np.uint8), labels.affine), "wall.nii")
    options = f"--transform deformable --labels labels.nii --keep-volume wall.nii {space}"
    assert command(f"motion cine.nii {options} --out out") == 0

    wall, blood = ([row for row in csv_rows("out/volumes.csv") if row["label"] == label] for label in "12")
    blood_ml = np.pi * inner**2 * 1.5**2 * 8 / 1000
    np.testing.assert_allclose([float(row["volume_ml"]) for row in blood], blood_ml, rtol=0.1)
    np.testing.assert_allclose([float(row["volume_ratio"]) for row in wall], 1, atol=0.1)
    carried = nibabel.load("out/labels.nii.gz").get_fdata()
    np.testing.assert_allclose((carried == 2).sum((0, 1, 2)), np.pi * inner**2, rtol=0.1)
    radii = np.linspace(14, 20, 50)
    shortening = np.sqrt(radii**2 - 14**2 + inner[4] ** 2) / radii
    assert float(wall[4]["circumferential_strain"]) == pytest.approx(
        np.average(shortening, weights=radii) - 1, abs=0.03
    )
    assert float(wall[4]["radial_strain"]) == pytest.approx(np.average(1 / shortening, weights=radii) - 1, abs=0.1)
    assert wall[4]["longitudinal_strain"] == ""


def test_a_long_series_gets_fields_that_fit_in_memory_and_still_keep_the_volume(monkeypatch):
    monkeypatch.setattr(series_rules, "_SPARE_NODES", 0)  # as is left of them for each of very many frames
    series, labels, _ = phantoms.beating_ring()
    wall = nibabel.Nifti1Image((labels.get_fdata() == 1).astype(np.uint8), labels.affine)
    result = rankreg.correct_motion(series, "deformable", reference=0, keep_volume=wall, labels=wall)
    assert sum(transform.field.numel() for transform in result.transforms) < 0.4 * np.prod(series.shape)
    np.testing.assert_allclose([row["volume_ratio"] for row in result.volumes], 1, atol=0.15)


def test_a_frame_of_noise_is_doubted(head):
    frames = [head] * 6
    frames[3] = with_values(head, np.random.default_rng(0).random(array(head).shape))
    assert [doubt.split(":")[0] for doubt in rankreg.correct_motion(frames).doubts][:1] == ["frame 3"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("one.nii", "one.nii: holds one volume"),
        ("one.nii other.nii", "other.nii: lies on another grid than one.nii"),
        ("one.nii blank.nii", "blank.nii: the image is constant"),
        ("two.nii --reference 2", "reference must be a frame from 0 to 1"),
        ("two.nii --transform affine", "unknown transform 'affine'"),
        ("two.nii --keep-volume blank.nii", "a rigid transform has no use for keep_volume"),
        ("two.nii --transform deformable --keep-volume blank.nii", "blank.nii: is empty"),
        ("two.nii --transform deformable --deformation free --rank 2", "no use for a rank"),
        ("two.nii --drawn-on 1", "neither is given"),
        ("two.nii --smooth nan", "smooth must be a number of frames"),
        ("two.nii --rank -1", "rank must be a whole number"),
        ("dwi.nii", "dwi.bvec: holds 3×3 numbers, where the series needs 3×2"),
    ],
)
def test_bad_input_is_refused_by_name(here, head, capsys, line, message):
    images = {"one": head, "other": head[1:], "blank": head * 0} | dict.fromkeys(
        ("two", "dwi"), sitk.JoinSeries([head] * 2)
    )
    for name, image in images.items():
        write(image, f"{name}.nii")
    np.savetxt("dwi.bvec", np.eye(3))
    assert command(f"motion {line} --out out") == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()
