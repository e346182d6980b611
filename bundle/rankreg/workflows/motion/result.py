"""The result of motion correction, and the files that it is saved as."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rankreg.devices import full_precision
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.stack import Stack
from rankreg.geometry.transform import Transform
from rankreg.io.gradients import Gradients
from rankreg.io.output import staged_output
from rankreg.io.paths import FilePath
from rankreg.io.tables import write_table
from rankreg.metrics.motion import PARAMETERS, framewise_displacement, rigid_parameters
from rankreg.metrics.strain import structure_curves
from rankreg.preprocessing.scan import Scan
from rankreg.quality.frames import doubts_about_frames, neighbour_correlations
from rankreg.registration.decomposition import with_linear_part
from rankreg.registration.planning.series_rules import SeriesChoices
from rankreg.registration.series import SeriesSolution
from rankreg.registration.stages.stage import Stage
from rankreg.report.motion import motion_page
from rankreg.report.view import Layer, View
from rankreg.workflows.record import checked, provenance, write_result

OUTPUTS = (
    "corrected.nii.gz",
    "corrected.bvec",
    "corrected.bval",
    "transforms",
    "motion.tsv",
    "labels.nii.gz",
    "volumes.csv",
    "report.html",
    "result.json",
)


@dataclasses.dataclass(frozen=True, eq=False)
class CorrectedSeries:
    series: Stack  # as it was read
    corrected: Stack
    solution: SeriesSolution = dataclasses.field(repr=False)
    choices: SeriesChoices = dataclasses.field(repr=False)
    drawn_labels: LabelMap | None
    given_gradients: Gradients | None
    inputs: dict[str, list[str]]
    notes: tuple[str, ...]
    seconds: float

    @property
    def transforms(self) -> list[Transform]:
        """One a frame; each maps points of the common space to that frame."""
        return self.solution.transforms

    @functools.cached_property
    def motion(self) -> list[dict[str, Any]]:
        """The rows of motion.tsv. The first frame has no framewise displacement."""
        parameters = rigid_parameters(self._rigid_matrices, self.corrected.grid.centre_mm)
        displacements = [None, *framewise_displacement(parameters).round(6).tolist()]
        return [
            dict(zip(PARAMETERS, row, strict=True)) | {"framewise_displacement": displacement}
            for row, displacement in zip((parameters.round(8) + 0.0).tolist(), displacements, strict=True)
        ]

    @functools.cached_property
    def labels(self) -> Stack | None:
        """The labels on each frame of the series as it was given."""
        if self.drawn_labels is None:
            return None
        drawn, to_drawn = self.drawn_labels, self.transforms[self.choices.drawn_on]
        frames = [transform.inverse().then(to_drawn).warp(drawn) for transform in self.transforms]
        frames[self.choices.drawn_on] = Transform.linear(self.series.grid, drawn.grid).warp(drawn)
        return self.series.with_frames(frames)

    @functools.cached_property
    def volumes(self) -> list[dict[str, Any]]:
        """The rows of volumes.csv: each label's volume and strain in each frame."""
        if self.drawn_labels is None:
            return []
        seconds, rows = self.series.timing and self.series.timing.seconds, []
        for frame, label, measures in structure_curves(self.drawn_labels, self.transforms, self.choices.drawn_on):
            names = {"label": label, "name": self.drawn_labels.names.get(label, f"Label {label}")}
            rounded = {name: value and round(value, 5) + 0.0 for name, value in measures.items()}
            rows.append(names | {"frame": frame, "seconds": seconds[frame] if seconds else None} | rounded)
        return rows

    @functools.cached_property
    def doubts(self) -> list[str]:
        """Which frames probably failed, and why."""
        return checked(lambda: doubts_about_frames(*self._correlations))

    def summary(self) -> dict[str, Any]:
        """What result.json holds."""
        displacements = [row["framewise_displacement"] for row in self.motion[1:]]
        reference, (before, after) = self.choices.reference, self._correlations
        return provenance(self.inputs, self.seconds, self.doubts) | {
            "notes": self.notes,
            "frames": len(self.transforms),
            "transform": self.choices.transform,
            "reference": reference.name if isinstance(reference, Image) else reference,
            "mean_framewise_displacement_mm": round(float(np.mean(displacements)), 4),
            "max_framewise_displacement_mm": round(max(displacements), 4),
            "correlation_before": round(float(before.mean()), 4),
            "correlation_after": round(float(after.mean()), 4),
            "measurements": self.solution.measured._asdict(),
            "stages": [_settings(stage) for stage in self.solution.stages],
        }

    @torch.no_grad()
    @full_precision()
    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write all that `rankreg motion` writes."""
        inputs = [path for paths in self.inputs.values() for path in paths]
        with staged_output(folder, OUTPUTS, overwrite, inputs) as scratch:
            self.corrected.save(scratch / "corrected.nii.gz")
            self._save_motion(scratch)
            if self.labels is not None:
                self.labels.save(scratch / "labels.nii.gz")
                write_table(scratch / "volumes.csv", self.volumes)
            write_result(scratch, self.inputs, self.seconds, self.summary, self._report)

    def view(self) -> View:
        """What the report's viewer shows: the frame that lay farthest from the most typical one."""
        typical = self.solution.measured.typical_frame
        parameters = rigid_parameters(self._rigid_matrices, self.corrected.grid.centre_mm)
        moved = int(np.argmax([framewise_displacement(np.stack([parameters[typical], row]))[0] for row in parameters]))
        frames = self.corrected.frames
        fixed = Layer.of(f"Frame {typical}", [frames[typical]], Scan.of([frames[typical]]).hounsfield)
        after = Layer.of(f"Frame {moved}, corrected", [frames[moved]], fixed.is_ct)
        before = after.showing(f"Frame {moved}, before", [self.transforms[typical].warp(self.series.frames[moved])])
        return View(fixed, [after, before], "edges")

    def _report(self, summary: dict[str, Any]) -> str:
        return motion_page(self.series, self.corrected, self.view(), self.motion, self.volumes, summary)

    def _save_motion(self, folder: Path) -> None:
        suffix = ".tfm" if self.choices.transform == "rigid" else ".nii.gz"
        for frame, transform in enumerate(self.transforms):
            transform.save(folder / "transforms" / f"frame_{frame:04d}{suffix}")
        first = self.motion[0] | {"framewise_displacement": "n/a"}  # as BIDS writes a missing value
        write_table(folder / "motion.tsv", [first, *self.motion[1:]], delimiter="\t")
        if self.given_gradients is not None:
            turned = self.given_gradients.turned_back(self._rigid_matrices[:, :3, :3])
            turned.save(folder / "corrected.bvec", self.corrected.grid.volume(np.empty(0)).affine)

    @functools.cached_property
    @full_precision()
    def _rigid_matrices(self) -> np.ndarray:
        """For a deformation, the rigid motion that is nearest to it within the body."""
        typical = Scan.of([self.corrected.frames[self.solution.measured.typical_frame]])
        return np.stack([with_linear_part(transform, typical, rigid=True).matrix for transform in self.transforms])

    @functools.cached_property
    @full_precision()
    def _correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """Before and after. Both are measured on the common space's grid, which a reference image may have changed."""
        before: Iterable[Image] = self.series.frames
        if isinstance(self.choices.reference, Image):
            before = map(self.transforms[self.solution.measured.typical_frame].warp, before)
        grid = self.corrected.grid
        return neighbour_correlations(before, grid), neighbour_correlations(self.corrected.frames, grid)


def _settings(stage: Stage) -> dict[str, Any]:
    """Of a stage, and of any level that it runs."""
    settings = {field.name: getattr(stage, field.name) for field in dataclasses.fields(stage) if field.repr}
    if "level" in settings:
        settings["level"] = _settings(settings["level"])
    return {"stage": type(stage).__name__} | settings
