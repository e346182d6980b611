"""Splits, classes and patches."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.bundle import ConfigParser
from monai.transforms import Compose
from rankreg import InputError
from rankreg.ops.sampling import sample
from rankreg.training import Classes, Cohort
from rankreg.training.splits import held_out, subjects_of
from support import ROOT, array, itk_phantom, make_folder, with_values, write


@pytest.mark.parametrize("seed", range(20))
def test_no_subject_lies_on_both_sides_of_a_split(seed):
    random = np.random.default_rng(seed)
    people = random.integers(random.integers(4, 30), size=random.integers(20, 60))
    names = [f"{random.integers(9)}_sub-{person}_ses-{n}_T1w" for n, person in enumerate(people)]
    others = held_out(subjects_of(names, None))
    is_held_out = np.isin(names, others)
    assert not set(people[is_held_out]) & set(people[~is_held_out])
    assert 0.14 * len(names) - 1 < len(others) < len(names)


def test_a_table_names_the_subjects(tmp_path):
    names, table = list("abcdefgh"), tmp_path / "subjects.csv"
    rows = [f"images/{name}.nii.gz;{person}" for name, person in zip(names, "wxyzwxyz", strict=True)]
    table.write_text("\n".join(["Scan;Subject", *rows]))
    assert held_out(subjects_of(names, table)) == list("cdgh")
    with pytest.raises(InputError, match="no subject for 1 of the scans, such as i"):
        subjects_of([*names, "i"], table)
    table.write_text("scan,subject\na,1\na,2")
    with pytest.raises(InputError, match="line 3: a is listed under two subjects"):
        subjects_of(["a"], table)


def test_too_few_subjects_are_not_split():
    assert not held_out(subjects_of([f"sub-{n % 3}_ses-{n}" for n in range(12)], None))


def test_many_labels_are_merged_by_their_looks(tmp_path):
    """Each structure is cut into slabs with labels of their own, which the classes must join again."""
    make_folder(tmp_path, ())
    for seed in range(3):
        image, labels = itk_phantom(seed)
        slabs = (array(labels) > 0) * (10 * array(labels) + np.arange(40) % 4)
        write(image, tmp_path / f"images/{seed}.nii")
        write(sitk.Cast(with_values(labels, slabs), sitk.sitkUInt8), tmp_path / f"labels/{seed}.nii")
    cohort = Cohort(tmp_path, Compose(), patches=True)
    classes = Classes(cohort, cohort, most=5)
    assert len(classes.ids) == 17
    assert len(set(zip(classes.ids // 10, classes.table, strict=True))) == classes.count == 5
    assert classes.shares([cohort.labels["0"]], np.random.default_rng(0)).sum(1).eq(1).all()


@pytest.mark.parametrize("slices_mm", [4, 16])
def test_the_start_of_each_sample_aligns_its_patches(tmp_path, slices_mm):
    """Sagittal stacks, too, whose thick axis must come first."""
    make_folder(tmp_path, ())
    for seed in range(4):
        for kind, image in zip(("images", "labels"), itk_phantom(seed), strict=True):
            write(image[:: slices_mm // 4], tmp_path / f"{kind}/{seed}.nii")
    config = ConfigParser.load_config_files([ROOT / "configs/train.json", ROOT / "configs/mvmm.json"])
    samples = ConfigParser(config | {"dataset_dir": str(tmp_path), "max_voxels": 6000}).get_parsed_content(
        "train#dataset"
    )
    assert samples.cohort.spacing_mm == [slices_mm, 4, 4]
    agreements = []
    for index in range(8):
        found = samples[index]
        assert found["image"][0].numel() <= 6000
        fixed, moving = found["shares"][:1], found["shares"][1:]
        warped, inside = sample(moving, found["start"], nearest=True, coverage=True).tensor_split([-1], 1)
        labelled = (fixed[:, :1] == 0) & (inside > 0)
        agreements.append([float((fixed * each).sum(1, keepdim=True)[labelled].mean()) for each in (moving, warped)])
    as_cut, aligned = torch.tensor(agreements).mean(0)
    assert 1 - aligned < 0.7 * (1 - as_cut)
