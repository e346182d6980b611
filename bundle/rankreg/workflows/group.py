"""Registration of a group of images to their own, unbiased template."""

import dataclasses
import functools
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rankreg.devices import choose_device, full_precision
from rankreg.errors import InputError
from rankreg.geometry.image import Image
from rankreg.geometry.intensity import useful_range
from rankreg.geometry.stack import Stack
from rankreg.geometry.transform import Transform
from rankreg.io.background import in_background
from rankreg.io.files import write_volume
from rankreg.io.folders import case_name, holds_cases, list_cases
from rankreg.io.output import claimed_output, staged_output
from rankreg.io.paths import FilePath
from rankreg.metrics.jacobian import jacobian_determinant, jacobian_statistics
from rankreg.preprocessing.scan import Scan
from rankreg.quality.checks import findings_about
from rankreg.registration.groupwise import solve_group
from rankreg.registration.planning.choices import Choices
from rankreg.registration.solution import Solution
from rankreg.report.group import group_page
from rankreg.workflows.inputs import Model, check_alike, notes_on, notes_on_model, solver_for, usual_choices
from rankreg.workflows.record import checked, model_input, paths_of, provenance, write_result

OUTPUTS = ("template.nii.gz", "fields", "inverse_fields", "warped", "report.html", "result.json")


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """`transforms` are in input order; each maps points of the template to that member."""

    template: Image
    transforms: list[Transform]
    members: dict[str, Image]  # by name
    scans: list[Scan] = dataclasses.field(repr=False)  # the template's, then the members'
    solutions: list[Solution] = dataclasses.field(repr=False)
    inputs: dict[str, list[str]]
    notes: tuple[str, ...]
    seconds: float

    def between(self, fixed: int | str, moving: int | str) -> Transform:
        """The map from one member to another, each given by its place or its name, through the template."""
        first, second = (list(self.members).index(key) if isinstance(key, str) else key for key in (fixed, moving))
        return self.transforms[first].inverse().then(self.transforms[second])

    @functools.cached_property
    def doubts(self) -> list[str]:
        """Which members probably failed, and why."""
        return checked(self._doubts)

    @full_precision()
    def _doubts(self) -> list[str]:
        members = zip(self.members, self.scans[1:], self.solutions, strict=True)
        return [f"{name}: {why}" for name, scan, found in members for why in findings_about(self.scans[0], scan, found)]

    @full_precision()
    def summary(self) -> dict[str, Any]:
        """What result.json holds."""
        members = {}
        for name, scan, solution in zip(self.members, self.scans[1:], self.solutions, strict=True):
            members[name] = {
                "correlation_by_round": [
                    round(fit.correlation(solution.same_contrast), 4)
                    for fit in solution.alignments(self.scans[0], scan)
                ],
                "jacobian": jacobian_statistics(jacobian_determinant(solution.transform)),
                "missing_voxels": scan.missing,
                **(solution.measurements.as_dict() if solution.measurements else {}),
            }
        plan = max(self.solutions, key=lambda solution: solution.same_contrast).plan  # of the template's own contrast
        found = {"notes": self.notes, "members": members, "plan": plan and plan.as_dict()}
        return provenance(self.inputs, self.seconds, self.doubts) | found

    @full_precision()
    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write all that `rankreg group` writes."""
        with staged_output(folder, OUTPUTS, overwrite, self.inputs["images"]) as scratch, in_background() as later:
            self.template.save(scratch / "template.nii.gz")
            for (name, image), transform in zip(self.members.items(), self.transforms, strict=True):
                later(transform.warp(image).save, scratch / "warped" / f"{name}.nii.gz")
                later(write_volume, scratch / "fields" / f"{name}.nii.gz", transform.as_itk_field())
                later(write_volume, scratch / "inverse_fields" / f"{name}.nii.gz", transform.inverse().as_itk_field())
            members = list(self.members.values())
            draw = functools.partial(group_page, self.template, members, self.scans[1:], self.solutions)
            write_result(scratch, self.inputs, self.seconds, self.summary, draw)


@torch.no_grad()
@full_precision()
def register_group(
    images: Any,
    model: Model = None,
    *,
    refine: bool = True,
    transform: str | None = None,
    subjects: str | None = None,
    preset: str | None = None,
    device: str | None = None,
) -> Group:
    """Align images to a template that has their mean position, size, shape and brightness.

    Args:
        images: a list of paths, or of nibabel, SimpleITK or MONAI images; a folder of scans; or one 4-D series.
        model, refine, transform, subjects, preset, device: as for `register`. The default preset is "smooth".
    """
    began, place = time.perf_counter(), choose_device(device or "cpu")
    sources = _sources(images)
    members = _members(sources)
    check_alike(list(members.values()))
    usual = usual_choices(list(members.values()), Choices(preset="smooth"))
    solver = solver_for(model, refine, place, usual=usual, transform=transform, subjects=subjects, preset=preset)
    scans = [Scan.of([image], device=place) for image in members.values()]
    notes = [note for image, scan in zip(members.values(), scans, strict=True) for note in notes_on([image], scan)]
    mean, solutions = solve_group(scans, solver)
    notes += notes_on_model(solutions)
    low, high = np.median([useful_range(image.values) for image in members.values()], 0).tolist()
    template = Image(low + (high - low) * mean.on_source(mean.values[0, 0]).cpu(), mean.source, "template")
    transforms = [solution.transform.to("cpu") for solution in solutions]
    inputs = {"images": paths_of(sources)} | model_input(model)
    return Group(
        template, transforms, members, [mean, *scans], solutions, inputs, tuple(notes), time.perf_counter() - began
    )


def group_to_folder(images: Any, out: FilePath, *, overwrite: bool = False, **options: Any) -> Group:
    with claimed_output(out, OUTPUTS, overwrite, _sources(images)):
        group = register_group(images, **options)
        group.save(out, overwrite=overwrite)
    return group


def _sources(images: Any) -> list[Any]:
    is_one = (
        isinstance(images, str | os.PathLike | Image) or hasattr(images, "affine") or hasattr(images, "GetDirection")
    )
    sources = [images] if is_one else list(images)
    if len(sources) == 1 and isinstance(sources[0], str | os.PathLike) and holds_cases(sources[0]):
        return [case.image for case in list_cases(sources[0]).values()]
    return sources


def _members(sources: Sequence[Any]) -> dict[str, Image]:
    if len(sources) == 1 and not isinstance(sources[0], Image):
        series = Stack.read_series(sources[0])
        members = {f"{case_name(series.name)}_{n:03d}": frame for n, frame in enumerate(series.frames)}
    else:
        members = {name: Image.read(source, name) for name, source in zip(_names(sources), sources, strict=True)}
    if len(members) < 2:
        raise InputError("a group needs two or more images, or a 4-D series")
    return members


def _names(sources: Sequence[Any]) -> list[str]:
    """File names. Where some are the same, as with sub-01/T1 and sub-02/T1, folders' names go before them."""
    paths = [Path(source).absolute() if isinstance(source, str | os.PathLike) else None for source in sources]
    for depth in range(max((len(path.parts) for path in paths if path), default=2) - 1):
        names = [
            "_".join([*path.parts[1:][-1 - depth : -1], case_name(path)]) if path else f"image_{n:03d}"
            for n, path in enumerate(paths)
        ]
        if len({name.casefold() for name in names}) == len(names):
            return names
    return [f"{case_name(path) if path else 'image'}_{n:03d}" for n, path in enumerate(paths)]
