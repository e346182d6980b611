"""Each writing command, and a way to step in before each of its file operations."""

import contextlib
import hashlib
import os
import shutil
import sys
from pathlib import Path

import SimpleITK as sitk
from support import command, itk_phantom, make_folder, run_bundle, write, write_dicom

_OPERATIONS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "os.symlink", "os.chmod", "os.chown"}
_watchers = []

# Each command twice, with other inputs or options, so that the second result differs from the first.
COMMANDS = {
    "register": ("register 0.nii 1.nii --moving-labels labels1.nii --out out", "register 0.nii 2.nii --out out"),
    "group": ("group 0.nii 1.nii --preset fast --out out", "group 0.nii 2.nii --preset fast --out out"),
    "segment": (
        "segment 0.nii --atlases data --fusion vote --most-atlases 1 --also probabilities --out out",
        "segment 1.nii --atlases data --fusion vote --most-atlases 1 --out out",
    ),
    "evaluate": ("evaluate labels0.nii labels1.nii --out out", "evaluate labels0.nii labels2.nii --out out"),
    "apply": tuple(f"apply shift.tfm {n}.nii --reference 0.nii --out out/moved.nii.gz" for n in (1, 2)),
    "series": tuple(f"apply shift.tfm dicom{n} --reference dicom{n} --dicom series --out out" for n in (1, 2)),
    "motion": ("motion series3.nii --out out", "motion series2.nii --out out"),
    "cohort": tuple(f"cohort cases{n}.csv --workers 1 --out out" for n in (1, 2)),
    "init": ("init out", "init out"),
    "export": ("export run1 --out out", "export run2 --out out"),
    "training": ("training 1 out", "training 2 out"),
}


def make_inputs(name):
    for n in range(3):
        image, labels = itk_phantom(n, (10, 14, 14), 10.0)
        write(image, f"{n}.nii")
        write(labels, f"labels{n}.nii")
        write_dicom(image[:, :, : 6 - n], Path(f"dicom{n}"))
        Path(f"cases{n}.csv").write_text(f"id,fixed,moving\none,0.nii,{n}.nii\n")
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), "shift.tfm")
    for count in (2, 3):
        write(sitk.JoinSeries([sitk.ReadImage(f"{n}.nii") for n in range(count)]), f"series{count}.nii")
    make_folder(Path("data"), range(2))
    if name == "export":
        run("training 1 run1")
        run("training 2 run2")


def run(line):
    """The exit status. "training SEED FOLDER" is a run of one step."""
    if not line.startswith("training"):
        return command(line)
    _, seed, folder, *overwrite = line.split()
    options = {"steps": 1, "validations": 1, "validation_pairs": 1, "max_voxels": 1000, "overwrite": bool(overwrite)}
    run_bundle("training", "train", dataset_dir="data", output_dir=folder, seed=int(seed), **options)
    return 0


def add_own_files(folder):
    """One beside the results, and one in each of their subfolders."""
    for place in [folder, *(path for path in folder.rglob("*") if path.is_dir())]:
        (place / "notes.txt").write_text("mine")


def visible(folder):
    """What a user finds there: the contents of each file that is not hidden. A retraining is work in progress."""
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    shown = [file for file in files if not any(part[0] == "." or part == "retraining" for part in file.parts)]
    return {file.as_posix(): hashlib.sha256((folder / file).read_bytes()).hexdigest() for file in shown}


def results_in(files):
    """A cohort's summary is a result of its own, which follows those of its cases."""
    return [{name: files[name] for name in files if name.startswith("cases/") == is_case} for is_case in (True, False)]


def leftovers(folder):
    return [path for path in folder.rglob("*") if path.is_symlink() or path.name.startswith((".partial", ".writing"))]


def copy_of(folder, place):
    return Path(shutil.copytree(folder, place, symlinks=True))


@contextlib.contextmanager
def before_each_operation(folder, act):
    """Call `act` whenever something in `folder` is about to be made, changed, moved or deleted."""
    _watchers.append((folder.absolute(), act))
    try:
        yield
    finally:
        _watchers.clear()


def _audit(event, arguments):
    if not _watchers or not (event in _OPERATIONS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
        return
    folder, act = watcher = _watchers.pop()  # what `act` does is not watched
    try:
        paths = [Path(os.fsdecode(each)) for each in arguments[:2] if isinstance(each, str | os.PathLike)]
        is_by_descriptor = event in ("os.remove", "os.rmdir") and arguments[1] != -1
        if is_by_descriptor or any(path.absolute().is_relative_to(folder) for path in paths):
            act()
    finally:
        _watchers.append(watcher)


sys.addaudithook(_audit)
