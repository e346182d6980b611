"""The manual's `rankreg` commands and Python snippets run as they are printed."""

import re
import shlex

from rankreg.cli import main
from support import ROOT, itk_phantom, write


def test_commands_and_snippets_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("fixed", "moving")):
        for image, ending in zip(itk_phantom(seed), ("", "_labels"), strict=True):
            write(image, f"{name}{ending}.nii.gz")
    pages = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in ("registering", "conventions", "methods"))]
    blocks = [
        block
        for page in pages
        for block in re.findall(r"```(bash|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]
    commands = [command for _, text in blocks for command in re.findall(r"rankreg (register .*)", text)]
    snippets = [text for language, text in blocks if language == "python"]
    assert commands
    assert snippets
    for command in commands:
        assert main([*shlex.split(command), "--overwrite"]) == 0, command
    for snippet in snippets:
        exec(snippet, {})
