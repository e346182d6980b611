import errno
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import pytest
import rankreg
import SimpleITK as sitk
from rankreg.cli import main
from rankreg.workflows.cohort import workers
from support import array, csv_rows, grid_like, itk_phantom, make_folder, write

PAIRS = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (1, 3)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A case list, and its results from local processes in `out`."""
    folder = make_folder(tmp_path_factory.mktemp("study"), range(4))
    lines = [
        f"00{n},images/case0{a}.nii.gz,images/case0{b}.nii.gz,labels/case0{b}.nii.gz,labels/case0{a}.nii.gz"
        for n, (a, b) in enumerate(PAIRS)
    ]
    (folder / "cases.csv").write_text("\n".join(["id,fixed,moving,moving_labels,fixed_labels", *lines]))
    assert main(["cohort", str(folder / "cases.csv"), "--out", str(folder / "out"), "--workers", "2"]) == 0
    return folder


def assert_same_results(out, study):
    assert csv_rows(out / "summary.csv") == csv_rows(study / "out/summary.csv")
    for field in (study / "out").glob("cases/*/field.nii.gz"):
        assert (array(out / field.relative_to(study / "out")) == array(field)).all()
    assert not list(out.rglob(".partial*"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_summary_index_and_provenance(study):
    rows = csv_rows(study / "out/summary.csv")
    assert [(row["id"], row["status"]) for row in rows] == [(f"00{n}", "ok") for n in range(6)]
    assert min(float(row["dice"]) for row in rows) > 0.65
    index = (study / "out/index.html").read_text("utf-8")
    assert sorted(rows, key=lambda row: index.index(f"cases/{row['id']}/")) == sorted(
        rows, key=lambda row: float(row["correlation"])
    )
    record, fixed = json.loads((study / "out/cases/000/result.json").read_text()), study / "images/case00.nii.gz"
    assert record["sha256"][str(fixed)] == hashlib.sha256(fixed.read_bytes()).hexdigest()


def test_a_users_own_files_and_another_lists_summary_are_kept(study, tmp_path):
    (tmp_path / "cases").mkdir()
    with pytest.raises(rankreg.InputError, match="no earlier result"):
        rankreg.run_cohort(study / "cases.csv", tmp_path, overwrite=True)
    (tmp_path / "other.csv").write_text("id,fixed,moving\nx,a.nii,b.nii\n")
    with pytest.raises(rankreg.InputError, match="another list"):
        rankreg.run_cohort(tmp_path / "other.csv", study / "out")


@pytest.mark.slow
def test_a_killed_cohort_resumes_and_repeats_nothing(study, tmp_path):
    process = subprocess.Popen(
        [sys.executable, "-m", "rankreg", "cohort", study / "cases.csv", "--out", tmp_path, "--workers", "1"]
    )
    wait_for((tmp_path / "cases/001").exists)
    process.kill()
    process.wait()
    first = (tmp_path / "cases/000/field.nii.gz").stat().st_mtime_ns
    assert not (tmp_path / "summary.csv").exists()
    rankreg.run_cohort(study / "cases.csv", tmp_path, workers=1)
    assert (tmp_path / "cases/000/field.nii.gz").stat().st_mtime_ns == first
    assert_same_results(tmp_path, study)


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(study, tmp_path):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, ThreadPoolExecutor(1) as pool:
        job = pool.submit(
            main, ["cohort", str(study / "cases.csv"), "--out", str(tmp_path), "--scheduler", cluster.scheduler_address]
        )
        wait_for(lambda: job.done() or list(tmp_path.glob("cases/.partial*")))
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert not job.done()
        assert job.result() == 0
    assert_same_results(tmp_path, study)


@pytest.mark.slow
def test_a_dead_worker_costs_only_its_own_job():
    statements = ["import os; os._exit(1)", "1 / 0", "pass"]
    errors = {job: type(future.exception()).__name__ for job, future in workers.run_jobs(exec, statements, 1)}
    assert list(map(errors.get, statements)) == ["BrokenProcessPool", "ZeroDivisionError", "NoneType"]


@pytest.mark.usefixtures("cohort_in_this_process")
def test_a_corrupt_case_and_a_full_disk_lose_no_finished_work(study, tmp_path, monkeypatch, capsys):
    (tmp_path / "cut.nii.gz").write_bytes((study / "images/case01.nii.gz").read_bytes()[:900])
    targets = {
        "=a/..<b>": study / "images/case00.nii.gz",
        "cut": "cut.nii.gz",
        "blank": "",
        "last": study / "images/case02.nii.gz",
    }
    (tmp_path / "list.csv").write_text("id,target\n" + "".join(f"{name},{path}\n" for name, path in targets.items()))
    command = [
        "cohort",
        str(tmp_path / "list.csv"),
        "--atlases",
        str(study),
        "--out",
        str(tmp_path / "out"),
        "--workers",
        "1",
        "--fusion",
        "vote",
    ]
    write_text = Path.write_text

    def until_full(path, *arguments, **options):
        if list(tmp_path.glob("out/cases/[!.]*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", until_full)
        assert main(command) == 2
    assert "disk is full" in capsys.readouterr().err
    [kept] = (tmp_path / "out/cases").iterdir()
    before = (kept / "labels.nii.gz").stat().st_mtime_ns
    assert main(command) == 1
    rows = csv_rows(tmp_path / "out/summary.csv")
    assert [(row["id"], row["status"]) for row in rows] == [
        ("'=a/..<b>", "ok"),
        ("cut", "failed"),
        ("blank", "failed"),
        ("last", "ok"),
    ]
    assert "cut.nii.gz: cannot be read" in rows[1]["message"]
    assert "<b>" not in (tmp_path / "out/index.html").read_text("utf-8")
    assert (kept / "labels.nii.gz").stat().st_mtime_ns == before
    assert main([*command, "--preset", "fast"]) == 2
    assert "other inputs or options" in capsys.readouterr().err
    assert main([*command, "--preset", "fast", "--overwrite"]) == 1
    assert (kept / "labels.nii.gz").stat().st_mtime_ns != before


@pytest.mark.usefixtures("here", "cohort_in_this_process")
def test_a_rerun_keeps_what_it_cannot_redo_and_notices_what_has_changed(study, monkeypatch, caplog):
    def rerun(**options):
        [row] = rankreg.run_cohort("cases.csv", "out", **options)
        return row, Path("out/cases/a/field.nii.gz").stat().st_mtime_ns

    shutil.copytree(study / "images", "scans")
    Path("cases.csv").write_text(
        "ID,fixed,moving,Age (years),status\na,scans/case00.nii.gz,scans/case01.nii.gz,07,=x\n"
    )
    first = rerun()
    assert [csv_rows("out/summary.csv")[0][title] for title in ("Age (years)", "list_status")] == ["07", "'=x"]
    Path("scans").rename("offline")
    assert rerun() == rerun(overwrite=True) == first
    row, modified = rerun(overwrite=True, preset="fast")
    assert (row["status"], modified) == ("failed", first[1])
    Path("offline").rename("scans")
    version = rankreg.__version__
    monkeypatch.setattr(rankreg, "__version__", "9.0")
    assert rerun() == first
    assert f"keeps cases of rankreg {version}" in caplog.text
    assert rerun(overwrite=True)[0]["rankreg"] == "9.0"
    shutil.copy("scans/case02.nii.gz", "scans/case01.nii.gz")
    with pytest.raises(rankreg.InputError, match="other inputs"):
        rerun()


@pytest.mark.usefixtures("here", "cohort_in_this_process")
def test_a_list_of_series_is_corrected_for_motion():
    image, grid = itk_phantom(0)[0], grid_like((32, 32, 24), (4, 4, 4))
    frames = [sitk.Resample(image, grid, sitk.TranslationTransform(3, (3 * n, 0, 0))) for n in range(3)]
    Path("cases.csv").write_text(f"series,reference\n{write(sitk.JoinSeries(frames), 'bold.nii')},1\n")
    [row] = rankreg.run_cohort("cases.csv", "out")
    assert (row["id"], row["frames"]) == ("bold", 3)
    assert row["max_framewise_displacement_mm"] == pytest.approx(3, abs=0.3)
    with pytest.raises(rankreg.InputError, match="preset"):
        rankreg.run_cohort("cases.csv", "other", preset="fast")
