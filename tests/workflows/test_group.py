import itertools
import json

import nibabel
import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from heads import FLUID, GREY, WHITE, head, motion, region, scanned
from rankreg.cli import main
from support import (
    array,
    as_itk,
    error_mm,
    field_transform,
    itk_dice,
    itk_phantom,
    mean_dice,
    moved,
    with_values,
    write,
)

SHAPE, VOXEL = (20, 28, 28), 6.0
SUBJECTS = [itk_phantom(seed, SHAPE, VOXEL) for seed in range(4)]


def dice_between(fields, label_maps):
    warped = [
        array(sitk.Resample(labels, sitk.ReadImage(field), field_transform(field), sitk.sitkNearestNeighbor))
        for field, labels in zip(fields, label_maps, strict=True)
    ]
    return np.mean([mean_dice(*pair) for pair in itertools.combinations(warped, 2)])


def test_members_far_apart_and_of_two_contrasts_meet_on_the_template(tmp_path):
    files, label_maps = [], []
    for n, (image, labels) in enumerate(SUBJECTS):
        image = (
            with_values(image, np.interp(array(image), [0, 300, 650, 1000], [400, 1000, 0, 300])) if n == 3 else image
        )
        (tmp_path / f"sub-{n}").mkdir()
        files.append(write(moved(image, (150 * n, 0, 0), degrees=6 * n)[0], tmp_path / f"sub-{n}/T1.nii.gz"))
        label_maps.append(moved(labels, (150 * n, 0, 0), degrees=6 * n)[0])
    assert main(["group", *files, "--out", str(tmp_path / "out")]) == 0
    fields = [tmp_path / f"out/fields/sub-{n}_T1.nii.gz" for n in range(4)]
    assert dice_between(fields, label_maps) > 0.72
    template = sitk.ReadImage(tmp_path / "out/template.nii.gz")
    assert sitk.ReadImage(fields[0]).IsSameImageGeometryAs(template, 1e-4, 1e-5)
    centre = template.TransformContinuousIndexToPhysicalPoint(np.subtract(template.GetSize(), 1) / 2)
    assert centre[0] == pytest.approx(225, abs=VOXEL)
    assert not json.loads((tmp_path / "out/result.json").read_text())["probably_failed"]
    assert main(["group", *files, "--out", str(tmp_path / "out")]) == 2
    assert main(["group", *files[:2], "--out", str(tmp_path / "out"), "--overwrite"]) == 0
    assert len(list((tmp_path / "out/fields").iterdir())) == 2


def test_zero_mean_shifts_give_the_unshifted_image_in_any_order(tmp_path):
    image, labels = SUBJECTS[0]
    shifts = [(12, 0, 0), (-6, 6, 0), (-6, -6, 0), (0, 0, 6), (0, 0, -6)]
    members = [
        sitk.Resample(
            image, sitk.TranslationTransform(3, np.negative(shift).tolist()), useNearestNeighborExtrapolator=True
        )
        for shift in shifts
    ]
    group, reverse = rankreg.register_group(members), rankreg.register_group(members[::-1])
    for transform, shift in zip(group.transforms, shifts, strict=True):
        assert error_mm(as_itk(transform, tmp_path), sitk.TranslationTransform(3, shift), labels) < 0.15 * VOXEL
    assert np.corrcoef(group.template.values.flatten(), array(image).flatten())[0, 1] > 0.99
    assert reverse.template.values.equal(group.template.values)
    assert reverse.transforms[-1].field.equal(group.transforms[0].field)


def test_a_bias_field_changes_little(tmp_path):
    def agreement(gains):
        ramp = np.linspace(-0.5, 0.5, SHAPE[2])
        members = [
            with_values(image, array(image) * gain**ramp) for (image, _), gain in zip(SUBJECTS, gains, strict=True)
        ]
        fields = [tmp_path / f"{n}.nii" for n in range(4)]
        for transform, field in zip(rankreg.register_group(members).transforms, fields, strict=True):
            transform.save(field)
        return dice_between(fields, [labels for _, labels in SUBJECTS])

    assert agreement([4, 0.25, 4, 1]) > agreement([1] * 4) - 0.01


def test_member_to_member_transforms(tmp_path):
    group = rankreg.register_group([image for image, _ in SUBJECTS[:3]])
    assert itk_dice(as_itk(group.between(0, "image_002"), tmp_path), SUBJECTS[0][1], SUBJECTS[2][1]) > 0.75
    assert group.between(1, 1).displacement_mm().norm(dim=0).mean() < 0.1 * VOXEL


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_a_4d_series_is_a_group(tmp_path, suffix):
    series = write(sitk.JoinSeries([image for image, _ in SUBJECTS[:3]]), tmp_path / f"cine{suffix}")
    assert main(["group", series, "--out", str(tmp_path / "out")]) == 0
    fields = [tmp_path / f"out/fields/cine_00{n}.nii.gz" for n in range(3)]
    assert dice_between(fields, [labels for _, labels in SUBJECTS[:3]]) > 0.75


def test_2d_members_of_different_sizes_get_2d_fields(tmp_path):
    slices = [[part[n:, :, 14] for part in itk_phantom(n)] for n in range(3)]
    files = [write(image, tmp_path / f"{n}.nii") for n, (image, _) in enumerate(slices)]
    rankreg.register_group(tmp_path).save(tmp_path / "out")
    assert nibabel.load(tmp_path / "out/template.nii.gz").ndim == 2
    assert (
        dice_between([tmp_path / f"out/fields/{n}.nii.gz" for n in range(len(files))], [each for _, each in slices])
        > 0.8
    )


def test_one_image_is_no_group(tmp_path):
    with pytest.raises(rankreg.InputError, match="two or more"):
        rankreg.register_group([write(SUBJECTS[0][0], tmp_path / "one.nii")])


@pytest.mark.parametrize("transform", ["rigid", "affine", "deformable"])
def test_one_patients_visits_meet_at_their_mean_place(tmp_path, transform):
    """The motions cancel, so the template must lie where the head was, and favour no visit."""
    motions = [motion(6, 6), motion(6, 6).GetInverse(), motion(0, 0)]
    visits = [scanned(head(), each, seed=seed) for seed, each in enumerate(motions)]
    group = rankreg.register_group(visits, transform=transform)
    for found, each in zip(group.transforms, motions, strict=True):
        assert found.is_linear == (transform != "deformable")
        assert error_mm(as_itk(found, tmp_path), each.GetInverse(), region(GREY, WHITE)) < 0.25


def test_one_patients_contrasts_get_no_deformation(tmp_path):
    motions = [motion(5, 6, seed) for seed in range(2)]
    group = rankreg.register_group([scanned(head("T1"), motions[0]), scanned(head("FLAIR"), motions[1], seed=1)])
    truth = sitk.CompositeTransform([motions[1].GetInverse(), motions[0]])
    assert error_mm(as_itk(group.between(0, 1), tmp_path), truth, region(GREY, WHITE)) < 0.3


def test_a_stripped_member_meets_the_brains_of_whole_heads(tmp_path):
    brains = [sitk.BinaryFillhole(region(FLUID, GREY, WHITE, seed=seed)) for seed in range(3)]
    heads = [scanned(head(seed=seed), seed=seed) for seed in range(3)]
    group = rankreg.register_group([with_values(heads[0], array(heads[0]) * array(brains[0])), *heads[1:]])
    for other in (1, 2):
        assert itk_dice(as_itk(group.between(0, other), tmp_path), brains[0], brains[other]) > 0.94
