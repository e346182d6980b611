"""Each report, as headless Chromium lays it out."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlparse
from urllib.request import url2pathname

import pytest
import rankreg
from rankreg.cli import main
from support import make_folder, run_bundle

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
HOSTILE = "<img src=x onerror=document.title=1>"
MEASURE = """<script>
const nodes = [...document.querySelectorAll("image")];
const images = nodes.map(node => Object.assign(new Image(), {src: node.getAttribute("href")}));
onload = () => {
  const pictures = nodes.map((node, n) => {
    const box = node.getBoundingClientRect(), letters = [...node.parentNode.querySelectorAll("text")];
    return [box.width / box.height, images[n].width / images[n].height, letters.map(t => t.textContent).join("")];
  });
  const facts = {pictures, text: document.body.innerText, charts: document.querySelectorAll(".chart").length,
    links: [...document.links].map(link => [link.textContent, link.href]),
    foreign: document.querySelectorAll("img, link, [src]").length,
    overflow: document.documentElement.scrollWidth - innerWidth};
  document.body.textContent = "FACTS" + encodeURIComponent(JSON.stringify(facts)) + "END";
}</script>"""


def rendered(page):
    probe = page.with_name("probe.html")
    probe.write_text(page.read_text("utf-8") + MEASURE, "utf-8")
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0) + " --window-size=1500,900"
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={page.parent / 'profile'}", "--dump-dom", probe.as_uri()]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    facts = json.loads(unquote(re.search(r"FACTS(%7B.*?)END", output)[1]))
    assert facts["foreign"] == 0
    assert facts["overflow"] <= 0
    for shown, stored, _ in facts["pictures"]:
        assert shown == pytest.approx(stored, rel=0.02)
    return facts


@pytest.fixture
def data(tmp_path):
    folder = make_folder(tmp_path / "data", (0, 3, 6, 9))  # 24×24×16 voxels
    for kind in ("images", "labels"):
        (folder / kind / "case00.nii.gz").rename(folder / kind / f"{HOSTILE}.nii.gz")
    return folder


def test_a_registration_shows_true_aspect_and_radiological_letters(data, tmp_path):
    rankreg.register(data / f"images/{HOSTILE}.nii.gz", data / "images/case03.nii.gz").save(
        tmp_path / "out", data / "labels/case03.nii.gz"
    )
    facts = rendered(tmp_path / "out/report.html")
    assert [(round(aspect, 1), letters) for aspect, _, letters in facts["pictures"][::5]] == [
        (1, "APRL"),
        (1.5, "SIRL"),
        (1.5, "SIAP"),
    ]
    assert HOSTILE in facts["text"]
    assert facts["charts"] == 1


@pytest.mark.parametrize(("command", "pictures"), [("group", 22), ("segment", 12), ("training", 15)])
def test_the_other_reports(data, tmp_path, command, pictures):
    if command == "training":
        run_bundle(
            "training",
            "train",
            dataset_dir=data,
            output_dir=tmp_path / "out",
            steps=2,
            validations=1,
            validation_pairs=1,
        )
    else:
        arguments = [data] if command == "group" else [data / "images/case03.nii.gz", "--atlases", data]
        assert main([command, *map(str, arguments), "--out", str(tmp_path / "out")]) == 0
    facts = rendered(tmp_path / "out/report.html")
    assert len(facts["pictures"]) == pictures
    assert command == "training" or HOSTILE in facts["text"]


def test_a_cohorts_index_lists_the_worst_first_and_its_links_open(data, tmp_path):
    rows = ["id,fixed,moving", "same,images/case03.nii.gz,images/case03.nii.gz"]
    rows += [f"{HOSTILE},images/case03.nii.gz,images/case06.nii.gz", "lost,images/case03.nii.gz,images/gone.nii.gz"]
    (data / "cases.csv").write_text("\n".join(rows))
    assert main(["cohort", str(data / "cases.csv"), "--out", str(tmp_path / "out"), "--workers", "1"]) == 1
    facts = rendered(tmp_path / "out/index.html")
    assert facts["text"].index("lost") < facts["text"].index(HOSTILE) < facts["text"].index("same")
    assert [text for text, _ in facts["links"]] == [HOSTILE, "same"]
    assert all(Path(url2pathname(urlparse(address).path)).is_file() for _, address in facts["links"])
