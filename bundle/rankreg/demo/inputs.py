"""The demo's files. docs/jobs.md says what each is."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import torch

from rankreg.demo import anatomy
from rankreg.demo.anatomy import Head, Part
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.stack import Stack
from rankreg.geometry.structures import Structures
from rankreg.io.dicom.generated import write_generated_dose, write_generated_series
from rankreg.io.points import Points
from rankreg.io.tables import write_table
from rankreg.io.volume import Timing

NAMES = (
    *(f"{name}{part}.nii.gz" for name in ("fixed", "moving", "template") for part in ("", "_labels")),
    *(f"{name}.nii.gz" for name in ("t1", "flair", "followup", "tumour", "healthy_tissue")),
    *(f"{name}.nii.gz" for name in ("bold", "dce", "cine", "heart_labels", "myocardium")),
    *("data", "raw", "ct", "mr", "stain_a.png", "stain_b.png", "fixed.csv", "moving.csv", "names.csv", "cases.csv"),
)
_HEAD_MM, _CHEST_MM = (168, 204, 168), (48, 160, 184)  # from foot to head, back to front and left to right
_NOISE, _ATLASES, _FRAMES = 10, 6, 8
_PATIENT = Head(person=1)
_LANDMARKS_MM = np.array([(13, -8, 0), (-13, -6, 0), (10, 29, 20), (0, -38, -36), (25, 64, -38), (-25, 64, -38)])


def write_inputs(folder: Path, voxel_mm: float = 3.0) -> None:
    scanner = _Scanner(voxel_mm, np.random.default_rng(0))
    _write_two_people(folder, scanner)
    _write_one_patient(folder, scanner)
    _write_atlases(folder, scanner)
    _write_bids(folder)
    _write_series(folder, scanner)
    _write_radiotherapy(folder, scanner)
    _write_sections(folder, scanner)


@dataclasses.dataclass(frozen=True)
class _Scanner:
    voxel_mm: float
    random: np.random.Generator

    def grid(self, extent_mm: tuple[int, ...] = _HEAD_MM, coarser: tuple[float, ...] = (1, 1, 1)) -> Grid:
        spacing_mm = self.voxel_mm * np.array(coarser)
        return Grid.centred(np.round(extent_mm / spacing_mm), np.eye(3)[::-1] * spacing_mm, np.zeros(3))

    def scan(self, parts: list[Part], grid: Grid, air: float = 0, noise: float = _NOISE) -> tuple[Image, LabelMap]:
        values, labels = anatomy.painted(parts, air, grid.spacing_mm[-1])
        values += noise * self.random.standard_normal(len(values), np.float32)
        values = (values if air else abs(values)).round().reshape(grid.shape)  # MR holds magnitudes
        image = Image(torch.from_numpy(values), grid, dtype=np.dtype(np.int16))
        return image, LabelMap.from_array(labels.reshape(grid.shape), grid)

    def head(self, head: Head, contrast: str = "T1", grid: Grid | None = None) -> tuple[Image, LabelMap]:
        grid, noise = grid or self.grid(), 0 if head.is_stripped else _NOISE
        return self.scan(head.parts(_points_of(grid), contrast), grid, anatomy.air_in(contrast), noise)


def _points_of(grid: Grid) -> np.ndarray:
    return grid.points_at(np.indices(grid.shape).reshape(3, -1).T)


def _save(scan: tuple[Image, LabelMap], image: Path, labels: Path) -> None:
    scan[0].save(image)
    scan[1].save(labels)


def _write_two_people(folder: Path, scanner: _Scanner) -> None:
    heads = {"fixed": Head(2), "moving": Head(3, (7, -4, 9), (4, -6, 3), 1.3), "template": Head(is_stripped=True)}
    for name, head in heads.items():
        _save(scanner.head(head), folder / f"{name}.nii.gz", folder / f"{name}_labels.nii.gz")
    for name in ("fixed", "moving"):
        points = _LANDMARKS_MM.astype(float)
        for _ in range(20):  # to where the head's own shape takes them
            points += _LANDMARKS_MM - heads[name].in_mean_shape(points)
        Points(points.round(2), [f"point {n + 1}" for n in range(len(points))]).save(folder / f"{name}.csv")


def _write_one_patient(folder: Path, scanner: _Scanner) -> None:
    scanner.head(_PATIENT)[0].save(folder / "t1.nii.gz")
    moved = dataclasses.replace(_PATIENT, turn_degrees=(-6, 3, 8), shift_mm=(3, 5, -4))
    scanner.head(moved, "FLAIR", scanner.grid(coarser=(1.5, 1, 1)))[0].save(folder / "flair.nii.gz")
    scanner.head(dataclasses.replace(moved, ventricles=1.5))[0].save(folder / "followup.nii.gz")
    ill, grid = dataclasses.replace(moved, has_tumour=True), scanner.grid()
    scanner.head(ill)[0].save(folder / "tumour.nii.gz")
    is_healthy = _depth_in_tumour(ill, grid) < -scanner.voxel_mm
    LabelMap.from_array(is_healthy.astype(np.uint8), grid).save(folder / "healthy_tissue.nii.gz")


def _depth_in_tumour(head: Head, grid: Grid) -> np.ndarray:
    points = head.in_mean_shape(_points_of(grid))
    return anatomy.ellipsoid(points, anatomy.TUMOUR_MM, 3 * (anatomy.TUMOUR_RADIUS_MM,)).reshape(grid.shape)


def _write_atlases(folder: Path, scanner: _Scanner) -> None:
    cases = []
    for n in range(1, _ATLASES + 1):
        turn, shift = scanner.random.uniform(-5, 5, (2, 3)).tolist()
        image, labels = f"data/images/case{n:02d}.nii.gz", f"data/labels/case{n:02d}.nii.gz"
        head = Head(10 + n, tuple(turn), tuple(shift), scanner.random.uniform(0.9, 1.3))
        _save(scanner.head(head), folder / image, folder / labels)
        paths = {"fixed": "template.nii.gz", "moving": image, "moving_labels": labels}
        cases.append({"id": f"{n:03d}", **paths, "fixed_labels": "template_labels.nii.gz"})
    write_table(folder / "cases.csv", cases)
    write_table(folder / "names.csv", [{"label": label, "name": name} for label, name in anatomy.LABEL_NAMES.items()])


def _write_bids(folder: Path) -> None:
    (scans := folder / "raw/sub-01/anat").mkdir(parents=True)
    shutil.copyfile(folder / "t1.nii.gz", scans / "sub-01_T1w.nii.gz")
    shutil.copyfile(folder / "flair.nii.gz", scans / "sub-01_FLAIR.nii.gz")
    (folder / "raw/dataset_description.json").write_text(json.dumps({"Name": "Generated", "BIDSVersion": "1.9.0"}))


def _write_series(folder: Path, scanner: _Scanner) -> None:
    def save(name: str, frames: list[Image], seconds: float) -> None:
        Stack(frames, timing=Timing.even(_FRAMES, seconds, unit="s")).save(folder / f"{name}.nii.gz")

    poses = scanner.random.normal(0, 1, (_FRAMES, 2, 3)).cumsum(0).tolist()
    heads = [dataclasses.replace(_PATIENT, turn_degrees=tuple(turn), shift_mm=tuple(shift)) for turn, shift in poses]
    save("bold", [scanner.head(head, "T2", scanner.grid(coarser=(1.4, 1.4, 1.4)))[0] for head in heads], 2)

    grid, times = scanner.grid(_CHEST_MM, (2, 0.7, 0.7)), np.arange(_FRAMES) / _FRAMES
    points = _points_of(grid)
    enhancing = [anatomy.chest(points, breath_mm=4 * np.sin(15 * time), agent=time) for time in times.tolist()]
    save("dce", [scanner.scan(parts, grid)[0] for parts in enhancing], 5)
    beat = [scanner.scan(anatomy.chest(points, np.sin(np.pi * time) ** 2, agent=0.6), grid) for time in times.tolist()]
    save("cine", [image for image, _ in beat], 0.12)
    labels = beat[0][1]
    labels.save(folder / "heart_labels.nii.gz")
    LabelMap.from_array((labels.array == 1).astype(np.uint8), grid).save(folder / "myocardium.nii.gz")


def _write_radiotherapy(folder: Path, scanner: _Scanner) -> None:
    """The tumour is drawn on the MR, and the dose is planned on the CT."""
    on_ct = dataclasses.replace(_PATIENT, has_tumour=True)
    on_mr = dataclasses.replace(on_ct, turn_degrees=(8, 2, -6), shift_mm=(-4, 3, 5))
    (ct, _), (mr, _) = scanner.head(on_ct, "CT"), scanner.head(on_mr)
    write_generated_series(folder / "ct", ct.grid.volume(ct.array[None]), "CT")
    write_generated_series(folder / "mr", mr.grid.volume(mr.array[None]), "MR")
    tumour = LabelMap.from_array((_depth_in_tumour(on_mr, mr.grid) > 0).astype(np.uint8), mr.grid)
    Structures.of_labels(dataclasses.replace(tumour, names={1: "GTV"})).save(folder / "mr/rtstruct.dcm", folder / "mr")
    gray = 60 * np.exp(-((np.minimum(_depth_in_tumour(on_ct, ct.grid), 0) / 15) ** 2))
    write_generated_dose(folder / "ct/rtdose.dcm", ct.grid.volume(gray[None]), folder / "ct")


def _write_sections(folder: Path, scanner: _Scanner) -> None:
    """One slice of the brain in two stains, each of which absorbs light in its own colours."""
    grid = Grid.centred((1, 240, 200), np.eye(3)[::-1] * 0.9, np.array([0, 0, 18]))
    stains = {"a": (Head(4), (0.3, 1.2, 0.5)), "b": (Head(5, (0, 0, 12), (5, -4, 0)), (1.2, 0.9, 0.3))}
    for name, (head, absorbance) in stains.items():
        image, _ = scanner.head(dataclasses.replace(head, is_stripped=True), "FLAIR", grid)
        density = (image.values[0].numpy()[::-1, :, None] / 650) ** 2
        PIL.Image.fromarray((245 * np.exp(-density * absorbance)).astype(np.uint8)).save(folder / f"stain_{name}.png")
