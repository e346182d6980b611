"""Case lists and point lists, as people and spreadsheets save them."""

import contextlib
import json
import random

import numpy as np
import pytest
from rankreg import InputError, Plan, Points
from rankreg.workflows.cohort.case_list import read_cases

CASES = "id,fixed,moving\n007,a b/é.nii,m#1.nii\n1_2,f.nii,m.nii\n"
POINTS = "label,x,y,z\nnasion,1.5,-2,30\nb,4,5,6.25\n"
MARKUPS = json.dumps(
    {
        "markups": [
            {
                "coordinateSystem": "LPS",
                "controlPoints": [{"label": "nasion", "position": [-1.5, 2, 30]}, {"position": [-4, -5, 6.25]}],
            }
        ]
    }
)
FCSV = "# CoordinateSystem = LPS\n1,-1.5,2,30,0,0,0,1,1,1,0,nasion,,\n2,-4,-5,6.25,0,0,0,1,1,1,0,b,,\n"
PLAN = json.dumps(
    {
        "transform": "rigid",
        "search": True,
        "same_contrast": True,
        "deformable": [],
        "linear": [{"spacing_mm": 1, "iterations": 2, "step_vox": 1, "metrics": {"mi": 1}}],
    }
)
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "semicolons": lambda text: text.replace(",", ";").replace(".5", ",5").encode(),
    "capitals": lambda text: (
        text.partition("\n")[0].upper().replace(",", " , ") + "\n" + text.partition("\n")[2]
    ).encode(),
    "blank rows": lambda text: text.replace("\n", ",\n\n,,,\n").encode(),
    "title": lambda text: f'My "study", 2026;;\n\n{text}'.encode(),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_each_way_of_saving_gives_the_clean_list(tmp_path, style):
    for name, text in (("cases.csv", CASES), ("points.csv", POINTS)):
        (tmp_path / name).write_bytes(SAVED_AS[style](text))
    first, second = read_cases(tmp_path / "cases.csv")
    assert (first.id, second.id) == ("007", "1_2")
    assert first.files == {"fixed": str(tmp_path / "a b/é.nii"), "moving": str(tmp_path / "m#1.nii")}
    assert Points.read(tmp_path / "points.csv").ras_mm.tolist() == [[1.5, -2, 30], [4, 5, 6.25]]


def test_greek_ids_repeated_subjects_and_a_users_own_columns(tmp_path):
    (tmp_path / "a.csv").write_text("id,fixed,moving,initials\nβ2,f,m,AB\n", "utf-8")
    assert read_cases(tmp_path / "a.csv")[0].id == "β2"
    (tmp_path / "\u00fc.nii").touch()
    (tmp_path / "a.csv").write_text("fixed,moving\nu\u0308.nii,m\n", "utf-8")
    assert (tmp_path / "\u00fc.nii").samefile(read_cases(tmp_path / "a.csv")[0].files["fixed"])
    (tmp_path / "a.csv").write_text("subject,fixed,moving\n1,f.nii,m1.nii\n1,f.nii,m2.nii\n")
    assert [case.id for case in read_cases(tmp_path / "a.csv")] == ["m1_to_f", "m2_to_f"]


@pytest.mark.parametrize(("name", "text"), [("a.csv", POINTS), ("a.mrk.json", MARKUPS), ("a.fcsv", FCSV)])
@pytest.mark.parametrize("suffix", [".csv", ".mrk.json", ".fcsv"])
def test_points_keep_their_place_between_formats(tmp_path, name, text, suffix):
    (tmp_path / name).write_text(text)
    Points.read(tmp_path / name).save(tmp_path / f"b{suffix}")
    again = Points.read(tmp_path / f"b{suffix}")
    np.testing.assert_array_equal(again.ras_mm, [[1.5, -2, 30], [4, 5, 6.25]])
    assert again.labels[0] == "nasion"


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_cases, "id,fixed,moving\nA,f,m\na,f,m\n", "lines 2 and 3 have the same id"),
        (read_cases, "fixed,moving,moving label\nf,m,l.nii\n", "did you mean 'moving_labels'"),
        (read_cases, "fixed,moving\nf,a,b.nii\n", "line 2: more cells than columns"),
        (read_cases, 'fixed,moving\n"f,m\nf,m\n', "quotation mark"),
        (read_cases, "target\nt.nii\n", "no atlases"),
        (read_cases, "f.nii,m.nii\n", "no header row"),
        (Points.read, "name,x,y,z\na,1,2,3\nTotal,1,2,3\n", "line 3: 'Total' looks like"),
        (Points.read, "x,y,z,t\n1,2,3,0\n", "--coordinates"),
        (Points.read, "x,y,z\n1,,3\n", "line 2: y must be a number"),
        (Points.read, 'x,y,z\n"1,234",2,3\n', "decimals or thousands"),
    ],
)
def test_an_unclear_list_is_refused_with_its_cause(tmp_path, read, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("read", "name", "text"),
    [
        (read_cases, "a.csv", CASES),
        (Points.read, "a.csv", POINTS),
        (Points.read, "a.json", MARKUPS),
        (Points.read, "a.fcsv", FCSV),
        (Plan.read, "a.json", PLAN),
    ],
)
def test_damaged_text_is_read_or_refused_but_never_crashes(tmp_path, read, name, text):
    chance, survivors = random.Random(0), 0
    scraps = [b"", b'"', b",", b"\n", b"\0", b"\xff", b"~", b"[]", b"{}", b"null", b"1e999", b"nan", b"9" * 400, b"-"]
    for _ in range(400):
        data = bytearray(text.encode())
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(data))
            data[place : place + chance.choice([0, 1, 1, 5])] = chance.choice(scraps)
        (tmp_path / name).write_bytes(data)
        with contextlib.suppress(InputError):
            read(tmp_path / name)
            survivors += 1
    assert 0 < survivors < 400
