"""The manual's commands and Python snippets run as they are printed, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import nibabel
from fire.parser import DefaultParseValue
from monai import bundle
from rankreg.cli import main
from series_phantoms import beating_ring
from support import ROOT, itk_phantom, make_folder, write

PAGES = (
    "registering",
    "applying",
    "training",
    "segmenting",
    "cohorts",
    "conventions",
    "methods",
    "integrations",
    "series",
)


def run_briefly(words):
    """A bundle command, with two steps in place of its minutes."""
    options = {name[2:]: value for name, value in zip(words[1::2], words[2::2], strict=True)}
    options["config_file"] = DefaultParseValue(options["config_file"])
    if options.pop("max_minutes", None):
        options |= {"steps": 2, "validations": 1}
    bundle.run(words[0], **options)


def test_commands_and_snippets_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("fixed", "moving"), 7):
        for image, ending in zip(itk_phantom(seed, (16, 24, 24), 6.0), ("", "_labels"), strict=True):
            write(image, f"{name}{ending}.nii.gz")
        Path(f"{name}.csv").write_text(f"x,y,z\n{seed},2,3\n")
    cine, labels, _ = beating_ring(frames=5, side=48)
    for name in ("bold", "dce", "cine"):
        nibabel.save(cine, f"{name}.nii.gz")
    for name in ("heart_labels", "myocardium"):
        nibabel.save(labels, f"{name}.nii.gz")
    make_folder(Path("data"), range(3))
    assert main(["init", "."]) == 0
    texts = [page.read_text("utf-8") for page in (ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in PAGES))]
    Path("cases.csv").write_text(re.search(r"```text\n(id,.*?)```", "".join(texts), re.DOTALL)[1])
    commands = set()
    for language, text in re.findall(r"```(bash|python)\n(.*?)```", "".join(texts), re.DOTALL):
        if language == "python":
            exec(text, {})
        for tool, line in re.findall(r"^(?:.venv/bin/)?(rankreg|python -m monai.bundle run) (.*)", text, re.MULTILINE):
            words = shlex.split(line)
            commands.add(words[0])
            assert not (main([*words, "--overwrite"]) if tool == "rankreg" else run_briefly(words)), line
    assert commands >= {
        "register",
        "apply",
        "group",
        "motion",
        "segment",
        "evaluate",
        "cohort",
        "export",
        "training",
        "inference",
    }


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings], (
                    f"{page.name}: {anchor}"
                )
