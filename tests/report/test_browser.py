"""The pages, as a person works them in headless Chromium, with no network."""

import base64
import csv
import dataclasses
import io
import re
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import rankreg
import SimpleITK as sitk
import torch
from playwright.sync_api import expect, sync_playwright
from rankreg import Image, LabelMap, Transform
from rankreg.cli import main
from rankreg.quality.findings import Finding, Place
from rankreg.report.page import page
from rankreg.report.view import Layer, View
from rankreg.report.viewer import viewer
from support import array, grid_like, make_folder, run_bundle, voxel_centres, with_values

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
HOSTILE = "<img src=x onerror=document.title=1>"
GRID = grid_like((40, 48, 20), (2, 2, 3))  # 80 mm from right to left, 96 from front to back, 60 from foot to head
SPOT_LPS = np.array([21, -25, 13.5])  # to the left, front and head


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def tab(browser):
    """It fails a test whose page has a fault, asks for anything but its own files, or is wider than the window."""
    tab, faults = browser.new_page(viewport={"width": 900, "height": 700}, offline=True), []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url))
    yield tab
    assert not faults
    assert tab.title().endswith("eport")  # and not what HOSTILE would make it
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    tab.context.close()


def visit(tab, path):
    tab.goto(Path(path).absolute().as_uri())
    drawn(tab)


def drawn(tab):
    tab.wait_for_function("() => !document.querySelector('[aria-busy=true]')")


def show(tab, folder, view, doubts=()):
    (folder / "report.html").write_text(page("Report", {}, {"View": viewer(view)}, doubts=doubts), "utf-8")
    visit(tab, folder / "report.html")


def press(tab, *titles):
    for title in titles:
        tab.get_by_text(title, exact=True).click()
    drawn(tab)


def pixels(tab, pane=0):
    drawn(tab)
    address = tab.locator("canvas").nth(pane).evaluate("canvas => canvas.toDataURL()")
    return np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))[..., :3].astype(int)


def readout(tab):
    drawn(tab)
    return tab.locator("[name=readout]").inner_text()


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.?\d*", text)]


def middle_of(mask):
    """As shares of the picture, down and across."""
    return (np.argwhere(mask).mean(0) + 0.5) / mask.shape


def ball(centre_lps=SPOT_LPS, radius=8, grid=GRID):
    depth = radius - np.linalg.norm(voxel_centres(grid) - centre_lps, axis=-1)
    return with_values(grid, 100 * np.clip(depth / 2 + 0.5, 0, 1).astype(np.float32))


def layer(name, image, is_ct=False):
    return Layer.of(name, [Image.read(image)], is_ct)


@pytest.mark.parametrize("storage", ["LPS", "ASR", "IRP"])
def test_a_finding_leads_to_its_place_in_radiological_planes_however_the_scan_is_stored(tab, tmp_path, storage):
    scan = sitk.DICOMOrient(ball(), storage)
    finding = Finding("mismatch", "a spot differs", Place((-21, 25, 13.5), "the spot"))
    show(tab, tmp_path, View(layer("Fixed", scan), [layer("Moving", scan)], "fixed"), [finding.as_dict()])
    expect(tab.locator(".doubt")).to_contain_text(finding.advice)
    press(tab, "Show the spot", "Crosshair")
    assert numbers(readout(tab))[:4] == pytest.approx([-21, 25, 13.5, 100], abs=2)
    to_left, to_back, to_foot = 0.5 + SPOT_LPS * [1, 1, -1] / [80, 96, 60]
    planes = [("APRL", 96 / 80, to_back, to_left), ("SIRL", 60 / 80, to_foot, to_left)]
    for pane, (letters, aspect, *place) in enumerate([*planes, ("SIAP", 60 / 96, to_foot, to_back)]):
        picture, frame = pixels(tab, pane), tab.locator(".picture").nth(pane)
        assert middle_of(picture[..., 0] > 128) == pytest.approx(place, abs=0.01)
        assert frame.bounding_box()["height"] / frame.bounding_box()["width"] == pytest.approx(aspect, rel=0.02)
        boxes = {letter.inner_text(): letter.bounding_box() for letter in frame.locator("b").all()}
        ends = [pick(boxes, key=lambda letter: boxes[letter][along]) for along in "yx" for pick in (min, max)]  # noqa: B023
        assert "".join(ends) == letters


def test_clicking_scrolling_and_zooming(tab, tmp_path):
    show(tab, tmp_path, View(layer("Fixed", ball()), [layer("Moving", ball())], "fixed"))
    coronal = tab.locator("canvas").nth(1)
    size = coronal.bounding_box()
    coronal.click(position={"x": size["width"] * (0.5 + 21 / 80), "y": size["height"] * (0.5 - 13.5 / 60)})
    right, front, head = numbers(readout(tab))[:3]
    assert (right, head) == (-21, 13.5)
    tab.mouse.wheel(0, -100)
    expect(tab.locator("[name=readout]")).to_contain_text(f"RAS -21.0, {front + 2:.1f}, 13.5 mm")
    tab.get_by_label("Coronal slice").fill("11")
    assert numbers(readout(tab))[:3] == [-21, 25, 13.5]
    press(tab, "Crosshair")
    area = (pixels(tab)[..., 0] > 128).sum()
    tab.get_by_label("Zoom").fill("3")
    spot = pixels(tab)[..., 0] > 128
    assert spot.sum() == pytest.approx(9 * area, rel=0.05)
    assert middle_of(spot) == pytest.approx([0.5, 0.5], abs=0.01)


def test_each_way_of_comparing(tab, tmp_path):
    """The fixed ball lies on the picture's left, and the moving one on its right until it is registered."""
    fixed, moving = layer("Fixed", ball([-20, 0, 0], 15)), layer("Before", ball([20, 0, 0], 15))
    shift = np.eye(4)
    shift[0, 3] = -40
    registered = moving.placed(Transform.linear(fixed.channels[0].grid, moving.channels[0].grid, shift))
    show(tab, tmp_path, View(fixed, [dataclasses.replace(registered, name="Registered"), moving], "overlay"))
    press(tab, "Crosshair")
    assert np.ptp(pixels(tab), axis=2).max() < 30 < pixels(tab).max()

    press(tab, "Before")
    red, green, _ = pixels(tab).transpose(2, 0, 1)
    assert middle_of(green - red > 128) == pytest.approx([0.5, 0.25], abs=0.01)
    assert middle_of(red - green > 128) == pytest.approx([0.5, 0.75], abs=0.01)

    press(tab, "Checkerboard")
    bright = pixels(tab)[..., 0] > 128
    assert 0.3 < bright[green > 128].mean() < 0.7 and 0.3 < bright[red > 128].mean() < 0.7

    press(tab, "Edges")
    picture = pixels(tab)
    edge_mm = (np.argwhere(picture[..., 0] - picture[..., 2] > 200) + 0.5) * 80 / picture.shape[1]
    assert len(edge_mm) > 100
    assert np.linalg.norm(edge_mm - [48, 20], axis=1) == pytest.approx(15, abs=1)
    assert middle_of(picture[..., 2] > 128) == pytest.approx([0.5, 0.75], abs=0.01)

    press(tab, "Flicker")
    level = "document.querySelector('canvas').getContext('2d').getImageData(%d, %d, 1, 1).data[0]"
    left, right = (level % (share * picture.shape[1], len(picture) // 2) for share in (0.25, 0.75))
    tab.wait_for_function(f"() => {left} > 200 && {right} < 50")
    tab.wait_for_function(f"() => {left} < 50 && {right} > 200")


def test_ct_windows_keep_soft_tissue_lung_and_bone_apart(tab, tmp_path):
    units = np.array([-1000, -800, 20, 60, 1000])
    ct = with_values(GRID, np.broadcast_to(units.repeat(8), (20, 48, 40)).astype(np.float32))
    show(tab, tmp_path, View(layer("Fixed", ct, is_ct=True), [layer("PET", ball())], "fixed"))
    for preset, level, width in (("Brain", 40, 80), ("Lung", -600, 1500), ("Bone", 400, 1800)):
        tab.get_by_label("Fixed window").select_option(preset)
        row = pixels(tab)[10, :, 0]
        greys = row[(np.arange(0.1, 1, 0.2) * len(row)).astype(int)]
        assert greys == pytest.approx(255 * np.clip((units - level) / width + 0.5, 0, 1), abs=8)
    assert "Lung" not in tab.get_by_label("Moving window").inner_text()
    tab.get_by_label("Fixed: white").fill("-400")
    assert pixels(tab)[10, len(row) // 2, 0] == 255
    expect(tab.get_by_label("Fixed window")).to_have_value("Custom")


def test_contours_names_and_the_change_of_volume(tab, tmp_path):
    fixed = layer("Fixed", ball())
    grid, ids = fixed.channels[0].grid, (array(ball()) > 50) * 70000
    ids[0, :30, :40] = np.arange(1, 301).repeat(4).reshape(30, 40)  # more labels than a byte holds
    labels = dataclasses.replace(LabelMap.from_array(ids, grid), names={70000: f"</script>{HOSTILE}"})
    ratio = Image(torch.where(torch.arange(40) < 20, 0.5, 2.0).expand(grid.shape).contiguous(), grid)
    show(tab, tmp_path, View(fixed, [fixed], "fixed", labels, Transform.linear(grid, grid), ratio))
    tab.get_by_label("Axial slice").fill("14")
    tab.get_by_label("Coronal slice").fill("11")
    tab.get_by_label("Sagittal slice").fill("30")
    assert readout(tab).endswith(f"volume ratio ≈ 2.00 · </script>{HOSTILE}")
    press(tab, "Crosshair")
    contour = np.ptp(pixels(tab), axis=2) > 100
    radii_mm = np.linalg.norm((np.argwhere(contour) + 0.5) * 80 / contour.shape[1] - [23, 61], axis=1)
    assert len(radii_mm) > 100 and radii_mm == pytest.approx(8, abs=1.5)
    press(tab, "Contours")
    assert not np.ptp(pixels(tab), axis=2).any()
    press(tab, "Volume change")
    red, _, blue = pixels(tab).transpose(2, 0, 1)
    assert middle_of(blue - red > 50)[1] == pytest.approx(0.25, abs=0.02)
    assert middle_of(red - blue > 50)[1] == pytest.approx(0.75, abs=0.02)


def test_a_colour_section_is_shown_as_its_file_is(tab, here):
    colours = np.random.default_rng(0).integers(0, 256, (5, 8, 3), np.uint8)
    colours[0, :2] = [[0], [255]]
    picture = PIL.Image.fromarray(colours).resize((128, 80), PIL.Image.Resampling.NEAREST)
    picture.save("fixed.png")
    picture.transform(picture.size, PIL.Image.Transform.AFFINE, (1, 0, 3, 0, 1, -2)).save("moving.png")
    assert main(["register", "fixed.png", "moving.png", "--transform", "rigid", "--out", "out"]) == 0
    visit(tab, "out/report.html")
    assert tab.locator("canvas").count() == 1 and tab.locator(".picture b").count() == 0
    for mode in (["Crosshair", "Fixed alone"], ["Moving alone"]):
        press(tab, *mode)
        shown = PIL.Image.fromarray(pixels(tab).astype(np.uint8)).resize((8, 5), PIL.Image.Resampling.NEAREST)
        assert abs(np.asarray(shown).astype(int) - colours).max() < 12


@pytest.fixture
def data(here):
    folder = make_folder(here / "data", (0, 3, 6, 9))  # 24×24×16 voxels
    for kind in ("images", "labels"):
        (folder / kind / "case00.nii.gz").rename(folder / kind / f"{HOSTILE}.nii.gz")
    return folder


def test_a_registration_agrees_better_than_before_and_has_a_picture_without_scripts(tab, data, browser):
    rankreg.register(data / f"images/{HOSTILE}.nii.gz", data / "images/case03.nii.gz").save("out")
    visit(tab, "out/report.html")
    expect(tab.locator("dl")).to_contain_text(HOSTILE)
    after = np.ptp(pixels(tab), axis=2).mean()
    press(tab, "Before")
    assert after < 0.7 * np.ptp(pixels(tab), axis=2).mean()
    plain = browser.new_page(java_script_enabled=False)
    plain.goto(tab.url)
    expect(plain.locator("img")).to_be_visible()


def test_a_segmentations_table_leads_to_each_label(tab, data):
    assert main(["segment", "data/images/case03.nii.gz", "--atlases", "data", "--fusion", "vote", "--out", "out"]) == 0
    visit(tab, "out/report.html")
    for label in (2, 4):  # a hollow wall, and a small organ
        tab.locator(".swatch").nth(label - 1).click()
        assert readout(tab).endswith(f"Label {label}")
    press(tab, "Crosshair", "Contours", "Uncertainty")
    red, _, blue = pixels(tab).transpose(2, 0, 1)
    assert 0.01 < (red - blue > 60).mean() < 0.5


@pytest.mark.parametrize("kind", ["group", "motion", "training"])
def test_the_other_reports_open(tab, data, kind):
    if kind == "training":
        run_bundle("training", "train", dataset_dir=data, output_dir="out", steps=2, validations=1, validation_pairs=1)
    else:
        assert main([kind, *map(str, sorted((data / "images").iterdir())), "--out", "out"]) == 0
    visit(tab, "out/report.html")
    assert all(pixels(tab, pane).std() > 30 for pane in range(3))
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert kind == "training" or HOSTILE in tab.locator("body").inner_text()


def test_a_cohort_is_sorted_reviewed_and_saved(tab, data, cohort_in_this_process):
    formula, fixed = '=cmd|"x",1', "images/case03.nii.gz"
    with (data / "cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                ["id", "fixed", "moving", "age"],
                [formula, fixed, fixed, 100],
                [HOSTILE, fixed, "images/case06.nii.gz", 9],
                ["lost", fixed, "images/gone.nii.gz", 20],
            ]
        )
    assert main(["cohort", "data/cases.csv", "--out", "out", "--workers", "1"]) == 1
    visit(tab, "out/index.html")
    rows, names = tab.locator("#cases tbody tr"), tab.locator("#cases td:first-child")
    expect(names).to_have_text(["lost", HOSTILE, formula])
    press(tab, "age")
    expect(names).to_have_text([HOSTILE, "lost", formula])
    press(tab, "age")
    expect(names).to_have_text([formula, "lost", HOSTILE])
    rows.last.scroll_into_view_if_needed()
    tab.wait_for_function("() => [...document.images].filter(image => image.naturalWidth > 300).length === 2")

    rows.nth(0).get_by_text("Accept").click()
    rows.nth(1).focus()
    tab.keyboard.press("r")
    rows.nth(1).get_by_label("note").press_sequentially("@rare, é")
    visit(tab, "out/index.html")
    expect(tab.locator("#tally")).to_have_text("1 accepted, 1 rejected, 1 undecided")
    press(tab, "Only undecided cases")
    expect(names.locator("visible=true")).to_have_text([HOSTILE])
    with tab.expect_download() as download:
        press(tab, "Save the decisions as a table")
    assert list(csv.reader(download.value.path().read_text("utf-8-sig").splitlines())) == [
        ["id", "status", "decision", "note"],
        ["lost", "failed", "rejected", "'@rare, é"],
        [HOSTILE, "ok", "", ""],
        [f"'{formula}", "ok", "accepted", ""],
    ]

    press(tab, "Crosshair")
    mean = sum(array(sitk.ReadImage(path)) for path in Path("out/cases").glob("*/warped.nii.gz"))
    plane = mean[int(tab.get_by_label("Axial slice").input_value())]
    shown = PIL.Image.fromarray(pixels(tab).astype(np.uint8)).convert("L").resize(plane.shape[::-1])
    assert np.corrcoef(np.ravel(shown), plane.ravel())[0, 1] > 0.97
    tab.get_by_role("link", name=HOSTILE).click()
    expect(tab.locator("dl")).to_contain_text("case06")
