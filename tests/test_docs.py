"""The manual's commands and Python snippets run on the demo's files as printed, and its links lead somewhere."""

import functools
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
import rankreg
from fire.parser import DefaultParseValue
from monai import bundle
from rankreg.cli import main
from rankreg.cli.arguments import build_parser
from rankreg.demo import run as demo
from rankreg.quality.findings import ADVICE
from support import ROOT, array, csv_rows, mean_dice

PAGES = (  # in an order in which each finds the results that it needs
    "jobs registering applying radiotherapy migrating training segmenting cohorts conventions methods "
    "integrations series"
)


def text_of(name):
    return (ROOT / name).read_text("utf-8")


def run_briefly(words):
    """A bundle command, with two steps in place of its minutes."""
    options = {name[2:]: value for name, value in zip(words[1::2], words[2::2], strict=True)}
    options["config_file"] = DefaultParseValue(options["config_file"])
    if options.pop("max_minutes", None):
        options |= {"steps": 2, "validations": 1}
    bundle.run(words[0], **options)


@pytest.fixture
def in_the_demo(here, monkeypatch):
    """With coarser voxels, to be quick."""
    monkeypatch.setattr(demo, "write_inputs", functools.partial(demo.write_inputs, voxel_mm=7))
    assert main(["demo", "--out", "demo"]) == 0
    monkeypatch.chdir("demo")


@pytest.mark.slow
def test_the_demo_works_and_the_manuals_commands_run_in_it_with_no_overwrite(in_the_demo, cohort_in_this_process):
    truth = array("fixed_labels.nii.gz")
    assert mean_dice(truth, array("moving_labels.nii.gz")) < 0.5
    for labels in ("register/warped_labels.nii.gz", "segment/labels.nii.gz"):
        assert mean_dice(truth, array(f"results/{labels}")) > 0.65
    motion = json.loads(Path("results/motion/result.json").read_text())
    assert motion["correlation_after"] > motion["correlation_before"]
    assert main(["demo", "--out", "."]) == 2

    text = "".join(map(text_of, ("README.md", *(f"docs/{name}.md" for name in PAGES.split()))))
    commands = set()
    for language, block in re.findall(r"```(bash|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
        for tool, line in re.findall(r"^(rankreg|python -m monai.bundle run) (.*)", block, re.MULTILINE):
            words = shlex.split(line)
            commands.add(words[0])
            assert not (main(words) if tool == "rankreg" else run_briefly(words)), line
    every_command = re.findall(r"^    (\w+)", build_parser().format_help(), re.MULTILINE)
    assert commands | {"demo"} >= {*every_command, "register", "training", "inference"}
    assert min(float(row["dice"]) for row in csv_rows("study/summary.csv")) > 0.5


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]
                assert anchor in anchors, f"{page.name}: {anchor}"


def test_the_api_reference_is_current():
    assert text_of("docs/api.md") == runpy.run_path(ROOT / "docs/make_api.py")["page"](), "run docs/make_api.py"


def test_each_quality_check_is_explained():
    assert re.findall(r"^\| `(\w+)` \|", text_of("docs/failures.md"), re.MULTILINE) == list(ADVICE)


def test_the_citation_is_of_this_version():
    assert f"\nversion: {rankreg.__version__}\n" in text_of("CITATION.cff")
