"""A cohort from a BIDS folder."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import array, command, csv_rows, make_bids, make_folder

pytestmark = pytest.mark.usefixtures("here", "cohort_in_this_process")


def derivatives():
    return sorted(path.name for path in Path("out").glob("sub-*/**/*.nii.gz"))


def test_each_scan_goes_to_its_own_subjects_fixed_scan():
    make_bids(Path("raw"))
    assert command("cohort raw --fixed T1w --moving T2w --transform rigid --out out") == 1
    rows = csv_rows("out/summary.csv")
    assert [(row["id"], row["status"] == "failed", row["age"], row["list_status"]) for row in rows] == [
        ("sub-01_ses-1_T2w", False, "034", "patient"),
        ("sub-01_ses-2_T2w", False, "034", "patient"),
        ("sub-02_ses-1_T2w", True, "n/a", "control"),
    ]
    assert "0 scans that are a T1w" in rows[2]["message"]
    assert derivatives()[3:] == [
        "sub-01_ses-2_from-T1w_to-T2w_mode-image_xfm.nii.gz",
        "sub-01_ses-2_from-T2w_to-T1w_mode-image_xfm.nii.gz",
        "sub-01_ses-2_space-T1w_desc-registered_T2w.nii.gz",
    ]
    stem = "out/sub-01/ses-2/anat/sub-01_ses-2_space-T1w_desc-registered_T2w"
    np.testing.assert_array_equal(array(f"{stem}.nii.gz"), array("out/cases/sub-01_ses-2_T2w/warped.nii.gz"))
    assert (
        "bids:raw:sub-01/ses-2/anat/sub-01_ses-2_T1w.nii.gz" in json.loads(Path(f"{stem}.json").read_text())["Sources"]
    )
    assert json.loads(Path("out/dataset_description.json").read_text())["DatasetType"] == "derivative"
    assert command("cohort raw --fixed T1w --moving T2w --transform rigid --out out") == 1
    assert csv_rows("out/summary.csv") == rows


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--fixed ses-1_T1w --moving T1w", "sub-01_ses-2_space-ses1T1w_desc-registered_T1w.nii.gz"),
        (
            "--fixed data/images/case00.nii.gz --moving ses-2_T1w",
            "sub-01_ses-2_space-case00_desc-registered_T1w.nii.gz",
        ),
        ("--atlases data --target ses-2_T2w --fusion vote", "sub-01_ses-2_desc-T2watlases_dseg.nii.gz"),
    ],
)
def test_visits_templates_and_atlases(options, name):
    make_bids(Path("raw"))
    make_folder(Path("data"), range(1))
    assert command(f"cohort raw {options} --out out") == 0
    assert derivatives()[-1] == name
    assert len(csv_rows("out/summary.csv")) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out out", "--fixed and --moving"),
        ("--fixed T1w --moving FLAIR --out out", "its kinds are T1w, T2w"),
        ("--fixed T1w --moving T2w --overwrite --out raw", "in the way"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, message, capsys):
    make_bids(Path("raw"))
    assert command(f"cohort raw {options}") == 2
    assert message in capsys.readouterr().err
