import json
import shutil

import numpy as np
import pydicom
import pytest
import rankreg
import SimpleITK as sitk
from rankreg.cli import main
from rankreg.fusion.consensus import refined_together
from rankreg.fusion.rules import vote
from rankreg.geometry.transform import translation
from rankreg.registration.planning.rules import Rules
from rankreg.workflows.segment import run
from support import (
    SHARED,
    array,
    csv_rows,
    grid_like,
    itk_phantom,
    mean_dice,
    needs_shared,
    read_dicom_seg,
    with_values,
    write,
    write_dicom,
)

SHAPE, VOXEL = (20, 28, 28), 6.0
IDS = np.array([0, 8, 205, 2035, 614454277])
(TARGET, TRUTH), *ATLASES = (itk_phantom(seed, SHAPE, VOXEL) for seed in range(6))
OBLIQUE = grid_like((36, 30, 18), (4.5, 5.5, 6), (0.1, -0.1, 0.2), flips=(-1, -1, 1))


def on_oblique(image, interpolator=sitk.sitkLinear):
    return sitk.Resample(image, OBLIQUE, sitk.Transform(), interpolator)


@pytest.fixture
def folder(tmp_path):
    for kind in ("images", "labels"):
        (tmp_path / "atlases" / kind).mkdir(parents=True)
    for n, (image, labels) in enumerate(ATLASES):
        write(image, tmp_path / f"atlases/images/{n}.nii.gz")
        write(with_values(labels, IDS[array(labels)].astype(np.float64)), tmp_path / f"atlases/labels/{n}.nii.gz")
    return tmp_path / "atlases"


def score(target=TARGET, atlases=ATLASES, **options):
    return mean_dice(array(TRUTH), rankreg.segment(target, atlases, **options).labels.array)


@pytest.mark.parametrize(("fusion", "bound"), [("mvmm", 0.937), ("vote", 0.945), ("local", 0.948), ("learned", 0.959)])
def test_each_rule_meets_its_own_bound(fusion, bound):
    assert score(fusion=fusion) > bound  # single atlases reach 0.91 to 0.93


@needs_shared
def test_real_hippocampi_are_segmented_well_and_their_confidence_is_near_their_dice():
    def first(split, count):
        images = sorted((SHARED / "hippocampus" / split / "images").iterdir())[: 2 * count : 2]  # one side of each
        return [(image, image.parents[1] / "labels" / image.name) for image in images]

    results = [(rankreg.segment(image, first("train", 6)), array(labels)) for image, labels in first("test", 3)]
    dice = np.mean([mean_dice(truth, result.labels.array) for result, truth in results])
    assert dice > 0.83
    assert np.mean([result.confidence for result, _ in results]) == pytest.approx(dice, abs=0.05)


def test_atlases_that_do_not_fit_in_memory_give_the_same_labels_and_can_then_go(folder, tmp_path, monkeypatch):
    usual = rankreg.segment(TARGET, folder, fusion="local")
    monkeypatch.setattr(run, "_ATLAS_VOXELS", 0)
    large = rankreg.segment(TARGET, folder, fusion="local")
    assert [each.held is None for each in large.votes].count(True) == 2
    assert mean_dice(usual.labels.array, large.labels.array) > 0.99
    shutil.rmtree(folder)
    assert large.doubts == []
    assert large.summary()["atlases"] == usual.summary()["atlases"]


def test_refining_together_brings_a_stray_atlas_back():
    result = rankreg.segment(TARGET, ATLASES)
    atlases = [each.atlas() for each in result.votes]
    shift = rankreg.Transform.linear(result.scan.source, atlases[0].scan.source, translation([2 * VOXEL, VOXEL, 0]))
    atlases[0] = atlases[0]._replace(transform=atlases[0].transform.then(shift))
    levels = Rules(result.scan.grid, result.scan.grid, result.scan.noise).towards_consensus(same_contrast=True)
    found = refined_together(result.scan, [lambda each=each: each for each in atlases], result.ids, levels, vote)
    before, after = (
        mean_dice(array(TRUTH), each.warp(atlases[0].labels).array) for each in (atlases[0].transform, found[0])
    )
    assert before < 0.5
    assert after > 0.8


def test_the_command_writes_exact_ids_true_volumes_and_a_dicom_seg(tmp_path, folder, capsys):
    series, out = write_dicom(on_oblique(TARGET), tmp_path / "series"), tmp_path / "out"
    extras = ["--also", "probabilities", "--also", "nrrd", "--also", "dicom"]
    assert main(["segment", str(series), "--atlases", str(folder), "--out", str(out), *extras]) == 0
    labels = sitk.ReadImage(out / "labels.nii.gz")
    assert labels.IsSameImageGeometryAs(OBLIQUE, 1e-4, 1e-5)
    assert np.unique(array(labels)).tolist() == IDS.tolist()
    assert mean_dice(IDS[array(on_oblique(TRUTH, sitk.sitkNearestNeighbor))], array(labels)) > 0.78
    for row in csv_rows(out / "volumes.csv"):
        assert float(row["volume_ml"]) == pytest.approx(np.sum(array(labels) == int(row["label"])) * 0.1485, rel=1e-4)
    probabilities = np.stack([array(out / f"probabilities/{label}.nii.gz") for label in IDS])
    np.testing.assert_allclose(probabilities.sum(0), 1, atol=1e-4)
    np.testing.assert_array_equal(IDS[probabilities.argmax(0)], array(labels))
    np.testing.assert_allclose(array(out / "uncertainty.nii.gz"), 1 - probabilities.max(0), atol=1e-5)
    np.testing.assert_array_equal(array(out / "labels.seg.nrrd"), array(labels))
    np.testing.assert_array_equal(IDS[read_dicom_seg(out / "labels.dcm", OBLIQUE)], array(labels))
    assert pydicom.dcmread(out / "labels.dcm").ReferencedSeriesSequence[0].SeriesInstanceUID == "2.25.21"
    told = "".join(
        [*capsys.readouterr(), *((out / name).read_text("utf-8") for name in ("result.json", "report.html"))]
    )
    assert "SECRET1" not in told
    assert "Secret^" not in told


def test_labels_may_be_missing_from_an_atlas_or_lie_on_another_grid():
    (first, lacking), (second, elsewhere), *rest = ATLASES
    odd = [(first, lacking * (lacking != 4)), (second, on_oblique(elsewhere, sitk.sitkNearestNeighbor))]
    assert score(atlases=[*odd, *rest]) > 0.84


def test_a_structure_that_wins_no_voxel_is_reported():
    def with_a_speck(labels, n, rest):
        values = array(labels) * rest
        values[4 + 2 * n, 14, 14] = 9  # elsewhere in each atlas
        return with_values(labels, values)

    lost, empty = (
        rankreg.segment(TARGET, [(image, with_a_speck(labels, n, rest)) for n, (image, labels) in enumerate(ATLASES)])
        for rest in (1, 0)
    )
    assert 9 not in lost.labels.array
    assert "label 9; its volume of 0 is no measurement" in lost.notes[0]
    assert lost.doubts == []
    assert "no voxel got a label" in empty.doubts[0]


def test_atlases_abstain_where_they_do_not_reach():
    halves = [[part[:, :, :11] for part in atlas] for atlas in ATLASES[:4]]
    upper = rankreg.segment(TARGET, [*halves, ATLASES[4]], fusion="vote").labels.array[14:]
    assert np.mean(upper[array(TRUTH)[14:] > 0] > 0) > 0.6


def test_another_contrast_is_noticed():
    result = rankreg.segment(
        with_values(TARGET, np.interp(array(TARGET), [0, 300, 650, 1000], [400, 1000, 0, 300])), ATLASES
    )
    assert not any(vote.solution.same_contrast for vote in result.votes)
    assert mean_dice(array(TRUTH), result.labels.array) > 0.75


def test_selection_leaves_out_poor_atlases_and_the_target_itself():
    noise = with_values(TARGET, np.random.default_rng(0).random(SHAPE)), TRUTH
    result = rankreg.segment(TARGET, [noise, (TARGET, TRUTH), *ATLASES[:2]], most_atlases=2)
    assert [vote.name for vote in result.votes] == ["atlas 3", "atlas 4"]
    assert len(rankreg.segment(TARGET, [(TARGET, TRUTH), ATLASES[0]]).votes) == 1


def test_names_from_a_table_reach_every_output_as_text(tmp_path, folder):
    table, out = tmp_path / "names.txt", tmp_path / "out"
    table.write_text('8 1 2 3 1 1 1 "=2+2"\n205 1 2 3 1 1 1 "<b>Côte</b>"\n2035 1 2 3 1 1 1 "insula"\n', "utf-8")
    options = ["--atlases", str(folder), "--out", str(out), "--also", "nrrd", "--fusion", "vote", "--most-atlases", "2"]
    assert main(["segment", write(TARGET, tmp_path / "t.nii"), *options, "--label-names", str(table)]) == 0
    assert [row["name"] for row in csv_rows(out / "volumes.csv")] == ["'=2+2", "<b>Côte</b>", "insula", ""]
    assert sitk.ReadImage(out / "labels.seg.nrrd").GetMetaData("Segment1_Name") == "<b>Côte</b>"
    report = (out / "report.html").read_text("utf-8")
    assert "&lt;b&gt;Côte&lt;/b&gt;" in report
    assert "no name for label 614454277" in report
    with pytest.raises(rankreg.InputError, match="names none of the atlases' labels"):
        rankreg.segment(TARGET, folder, label_names={1: "liver"})


def test_an_odd_atlas_changes_no_other_atlass_registration():
    image, labels = ATLASES[3]
    odd = with_values(image, 1000 - array(image) + np.random.default_rng(0).normal(0, 200, SHAPE)), labels
    without, beside = (rankreg.segment(TARGET, atlases) for atlases in (ATLASES[:3], [odd, *ATLASES[:3]]))
    for alone, together in zip(without.votes, beside.votes[1:], strict=True):
        assert alone.solution.plan == together.solution.plan
        assert alone.solution.transform.field.equal(together.solution.transform.field)
    assert beside.votes[0].solution.plan != beside.votes[1].solution.plan
    assert beside.fusion == "learned"
    assert mean_dice(array(TRUTH), beside.labels.array) > mean_dice(array(TRUTH), without.labels.array) - 0.01


def test_2d_targets_and_the_same_result_twice():
    (target, truth), *atlases = ([part[:, :, 14] for part in itk_phantom(seed)] for seed in range(5))
    first, second = (rankreg.segment(target, atlases) for _ in range(2))
    assert mean_dice(array(truth), first.labels.array[0]) > 0.85
    assert first.uncertainty.values.equal(second.uncertainty.values)
    assert first.volumes[0]["area_mm2"] == 16 * np.sum(first.labels.array == 1)


def test_leave_one_out_scores_each_atlas_from_the_others(tmp_path, folder):
    assert (
        main(
            ["segment", "--leave-one-out", "--atlases", str(folder), "--out", str(tmp_path / "out"), "--fusion", "vote"]
        )
        == 0
    )
    dice = [float(row["dice"]) for row in csv_rows(tmp_path / "out/scores.csv") if row["case"] == "0"]
    expected = rankreg.segment(ATLASES[0][0], ATLASES[1:], fusion="vote").labels.array
    assert np.mean(dice) == pytest.approx(mean_dice(array(ATLASES[0][1]), expected))
    assert json.loads((tmp_path / "out/evaluation.json").read_text())["methods"]["leave-one-out"]["cases"] == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fusion", "locl"], "did you mean 'local'"),
        (["--also", "dicom"], "needs a DICOM series"),
        (["--most-atlases", "0"], "above 0"),
        (["--leave-one-out"], "either a target"),
    ],
)
def test_bad_options_are_refused(tmp_path, folder, capsys, options, message):
    assert (
        main(
            [
                "segment",
                write(TARGET, tmp_path / "t.nii"),
                "--atlases",
                str(folder),
                "--out",
                str(tmp_path / "out"),
                *options,
            ]
        )
        == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
