"""Nothing is lost: not to a kill, to a second command, or to --overwrite."""

import errno
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import stopping
from rankreg.io.manifest import MANIFEST
from rankreg.io.output import held, staged_file, staged_output
from rankreg.workflows.register import result
from stopping import COMMANDS, add_own_files, before_each_operation, copy_of, leftovers, results_in, run, visible
from support import array

pytestmark = pytest.mark.usefixtures("here", "cohort_in_this_process")
OUT = Path("out")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_before_any_file_operation_leaves_the_old_results_or_the_new(name):
    """What is on the disk before an operation is what a kill there would leave."""
    stopping.make_inputs(name)
    assert run(COMMANDS[name][0]) == 0
    add_own_files(OUT)
    if name == "init":
        (OUT / "configs/mse.json").write_text("{}")
        (OUT / "label_app/main.py").write_text("")
    old, states, copies = visible(OUT), [], []

    def look():
        states.append(visible(OUT))
        if len(states) % 7 == 0 and leftovers(OUT):
            copies.append(copy_of(OUT, f"killed{len(states)}"))

    with before_each_operation(OUT, look):
        assert run(f"{COMMANDS[name][1]} --overwrite") == 0
    new = visible(OUT)
    assert len(states) > 6
    assert new != old
    assert {file for file in new if file.endswith("notes.txt")} == {file for file in old if file.endswith("notes.txt")}
    for state in states:
        for found, *whole in zip(*map(results_in, (state, old, new)), strict=True):
            assert found in whole
    assert not leftovers(OUT)
    if name not in ("apply", "cohort", "training"):  # these clear more, and are run again below
        for copy in copies:
            state = visible(copy)
            with held(copy):
                assert (visible(copy), leftovers(copy)) == (state, [])
    OUT.rename("finished")
    copies[len(copies) // 2].rename(OUT)
    assert run(f"{COMMANDS[name][1]} --overwrite") == 0
    assert not leftovers(OUT)


def publish(text, names=("a", "maps/b", "result.json")):
    with staged_output(OUT, ["a", "c", "maps", "result.json"], overwrite=True) as scratch:
        for name in names:
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text)


def contents():
    return {name: (OUT / name).read_text() for name in visible(OUT)}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_error_at_any_file_operation_leaves_the_old_results_or_the_new(error):
    old, new = dict.fromkeys(("a", "maps/b", "result.json"), "old"), dict.fromkeys(("c", "result.json"), "new")
    outcomes = []
    for stop in range(60):
        publish("old")
        calls = []

        def fail(calls=calls, stop=stop):
            calls.append(None)
            if len(calls) == stop + 1:
                raise error

        with pytest.raises((type(error), SystemExit)), before_each_operation(OUT, fail):
            publish("new", new)
            raise SystemExit  # it got through
        outcomes.append([old, new].index(contents()))
    assert len(calls) <= stop
    assert set(outcomes) == {0, 1}


def test_a_drive_without_links_gets_the_same_files(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "symlink", refuse)
    publish("old")
    publish("new", ["c", "result.json"])
    assert contents() == {"c": "new", "result.json": "new"}
    assert sorted(path.name for path in OUT.iterdir()) == [MANIFEST, "c", "result.json"]


@pytest.mark.parametrize("name", ["register", "evaluate", "export", "init", "cohort", "training"])
def test_overwrite_never_replaces_a_file_that_rankreg_did_not_write(name, capsys):
    file = {"evaluate": "scores.csv", "export": "LICENSE", "init": "configs/train.json", "cohort": "summary.csv"}
    mine = OUT / file.get(name, "report.html")
    stopping.make_inputs(name)
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    if name == "training":
        with pytest.raises(RuntimeError):
            run(f"{COMMANDS[name][0]} --overwrite")
    else:
        assert run(f"{COMMANDS[name][0]} --overwrite") == 2
        assert "in the way" in capsys.readouterr().err
    assert contents() == {mine.relative_to(OUT).as_posix(): "mine"}


@pytest.mark.parametrize("name", ["group", "segment", "cohort"])
def test_a_folder_without_a_manifest_is_known_by_its_result(name):
    stopping.make_inputs(name)
    run(COMMANDS[name][1])
    fresh = set(visible(OUT))
    OUT.rename("fresh")
    run(COMMANDS[name][0])
    for manifest in OUT.rglob(MANIFEST):
        manifest.unlink()
    add_own_files(OUT)
    mine = {file for file in visible(OUT) if file.endswith("notes.txt")}
    assert run(f"{COMMANDS[name][1]} --overwrite") == 0
    assert set(visible(OUT)) == fresh | mine


@pytest.mark.parametrize("name", ["register", "group", "segment", "motion", "evaluate", "apply", "cohort", "init"])
def test_a_second_command_is_kept_out(name, capsys):
    stopping.make_inputs(name)
    holding = staged_file("out/moved.nii.gz", False) if name == "apply" else held(OUT)
    with holding as place, ThreadPoolExecutor(1) as other:
        assert other.submit(run, COMMANDS[name][0]).result() == 2
        place.touch()
    assert "another rankreg command" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="modes are POSIX's")
@pytest.mark.parametrize(("name", "file"), [("register", "warped.nii.gz"), ("apply", "moved.nii.gz")])
def test_a_replaced_file_keeps_its_mode_and_scratch_files_are_private(name, file):
    stopping.make_inputs(name)
    run(COMMANDS[name][0])
    assert (OUT / file).stat().st_mode == Path("0.nii").stat().st_mode
    (OUT / file).chmod(0o640)
    modes = set()
    with before_each_operation(OUT, lambda: modes.update(path.stat().st_mode for path in OUT.glob(".*/"))):
        run(f"{COMMANDS[name][1]} --overwrite")
    assert (OUT / file).stat().st_mode & 0o777 == 0o640
    assert {mode & 0o777 for mode in modes} == {0o700}


@pytest.mark.parametrize("part", ["findings_about", "registration_page", "jacobian_statistics"])
def test_a_fault_in_the_checks_or_the_report_never_costs_the_transform(part, monkeypatch):
    stopping.make_inputs("register")
    assert run("register 0.nii 1.nii --out whole") == 0
    monkeypatch.setattr(result, part, lambda *_, **__: 1 / 0)
    assert run("register 0.nii 1.nii --out out") == 0
    np.testing.assert_array_equal(array("out/field.nii.gz"), array("whole/field.nii.gz"))
    assert "ZeroDivisionError" in Path("out/report.html").read_text("utf-8")
    assert json.loads(Path("out/result.json").read_text())["probably_failed"] or part == "registration_page"


def test_a_plan_that_the_run_would_overwrite_is_refused(capsys):
    stopping.make_inputs("register")
    assert run("register 0.nii 1.nii --out out") == 0
    assert run("register 0.nii 2.nii --plan out/result.json --out out --overwrite") == 2
    assert "would be replaced" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.parametrize("stem", [os.fsdecode(b"J\xf6rg"), "~nobody_here", "n" * 240])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_an_awkward_name_works_or_ends_in_one_line(stem, suffix, capfd):
    stopping.make_inputs("apply")
    is_beyond_itk = not stem.isascii()
    assert run(f"apply shift.tfm 1.nii --reference 0.nii --out {stem}{suffix}") == 0
    status = run(f"register 0.nii {stem}{suffix} --out {stem}")
    assert status == 2 * (is_beyond_itk and suffix != ".nii.gz")
    assert len(capfd.readouterr().err.splitlines()) == status // 2


@pytest.mark.skipif(sys.platform != "linux", reason="the limit and the signal are Linux's")
def test_a_full_disk_and_ctrl_c_end_in_one_line():
    stopping.make_inputs("apply")
    lines = [f"apply shift.tfm 1.nii --reference 0.nii --out out/a{end}" for end in (".nii.gz", ".nrrd", ".mha")]
    lines += [f"apply shift.tfm --compose --out out/a{end}" for end in (".tfm", ".mat")]
    script = (
        "import os, resource, sys; from rankreg import cli; from rankreg.workflows.apply import files\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
        f"for line in {lines}: assert cli.main(line.split()) == 2, line\n"
        f"files.apply = lambda *_, **__: os.kill(os.getpid(), {signal.SIGINT.value})\n"
        f"sys.argv[1:] = {lines[0].split()}; cli.run()"
    )
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert done.returncode == 130, done.stderr
    assert [line[:9] for line in done.stderr.splitlines()] == ["rankreg: "] * 6, done.stderr
    assert not OUT.exists()
