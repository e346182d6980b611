"""The result of a segmentation, and the files that hold it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rankreg.devices import full_precision
from rankreg.errors import needed, unknown
from rankreg.fusion.classifier import SEED
from rankreg.fusion.posterior import Posterior
from rankreg.geometry.image import Image, LabelMap
from rankreg.io.files import dicom_files
from rankreg.io.output import staged_output
from rankreg.io.paths import FilePath
from rankreg.io.tables import write_table
from rankreg.preprocessing.scan import Scan
from rankreg.quality.checks import findings_about
from rankreg.report.segmentation import segmentation_page
from rankreg.report.view import Layer, View
from rankreg.workflows.record import checked, provenance, write_result
from rankreg.workflows.segment.votes import Vote

EXTRAS = {"probabilities": "probabilities", "nrrd": "labels.seg.nrrd", "dicom": "labels.dcm"}
OUTPUTS = ("labels.nii.gz", "uncertainty.nii.gz", "volumes.csv", *EXTRAS.values(), "report.html", "result.json")
ASKED = 3  # of the best atlases are checked for failure


@dataclasses.dataclass(frozen=True, eq=False)
class Segmentation:
    """Everything lies on the target's grid."""

    target: Image
    scan: Scan = dataclasses.field(repr=False)
    votes: list[Vote] = dataclasses.field(repr=False)
    posterior: Posterior = dataclasses.field(repr=False)
    ids: np.ndarray
    names: Mapping[int, str]
    fusion: str
    inputs: dict[str, list[str]]
    notes: tuple[str, ...]
    seconds: float
    refined_together: bool  # the atlases were registered further, towards their consensus

    @functools.cached_property
    def labels(self) -> LabelMap:
        """The most probable label of each voxel, with the atlases' ids."""
        return LabelMap(self.scan.on_source(self.posterior.classes), self.ids, self.target.grid, "labels", self.names)

    @functools.cached_property
    def uncertainty(self) -> Image:
        """One minus the probability of the chosen label."""
        return Image(self.scan.on_source(self.posterior.uncertainty()), self.target.grid, "uncertainty")

    def probability(self, label: int) -> Image:
        """The probability of one label, or of the background for 0."""
        probability = self.posterior.probability(self.ids.tolist().index(label))
        return Image(self.scan.on_source(probability), self.target.grid, f"probability of {label}")

    @functools.cached_property
    def volumes(self) -> list[dict[str, Any]]:
        """For each label: its size, and its confidence, which is an estimate of its Dice."""
        voxels, confidence = self.posterior.voxels, self.posterior.agreement.confidence()
        grid = self.target.grid
        column, unit = (
            ("volume_ml", grid.spacing_mm.prod() / 1000) if grid.ndim == 3 else ("area_mm2", grid.spacing_mm[1:].prod())
        )
        return [
            {
                "label": label,
                "name": self.names.get(label, ""),
                "voxels": int(voxels[k]),
                column: float(f"{voxels[k] * unit:.6g}"),
                "confidence": round(float(confidence[k]), 4),
            }
            for k, label in enumerate(self.ids.tolist())
            if label
        ]

    @property
    def outvoted(self) -> list[int]:
        """The labels that some atlas put on the target, and that won no voxel."""
        proposed = set(self.ids[self.posterior.candidates.unique().numpy()].tolist())
        return [row["label"] for row in self.volumes if row["label"] in proposed and not row["voxels"]]

    @property
    def confidence(self) -> float:
        """An estimate of the mean Dice, over the labels that were found."""
        found = [row["confidence"] for row in self.volumes if row["voxels"]]
        return round(float(np.mean(found)), 4) if found else 0.0

    @functools.cached_property
    def _ranked(self) -> list[tuple[float, Vote]]:
        return [(vote.fit, vote) for vote in sorted(self.votes, key=lambda vote: -vote.fit)]

    @functools.cached_property
    def doubts(self) -> list[str]:
        """Why this segmentation probably failed: it is empty, or most of even the best atlases failed."""
        return checked(self._doubts)

    @full_precision()
    def _doubts(self) -> list[str]:
        if not any(row["voxels"] for row in self.volumes):
            return ["no voxel got a label; the atlases' structures miss the target, or are too small for them to agree"]
        each = [(vote.name, findings_about(self.scan, vote.scan, vote.solution)) for _, vote in self._ranked[:ASKED]]
        failed = [f"with atlas {name}, {why[0]}" for name, why in each if why]
        return failed[:1] if 2 * len(failed) > len(each) else []

    @full_precision()
    def summary(self) -> dict[str, Any]:
        """What result.json holds."""
        atlases = [{"name": vote.name, "correlation": round(fit, 4)} for fit, vote in self._ranked]
        plan = self._ranked[0][1].solution.plan
        return provenance(self.inputs, self.seconds, self.doubts, SEED if self.fusion == "learned" else None) | {
            "fusion": self.fusion,
            "refined_together": self.refined_together,
            "confidence": self.confidence,
            "volumes": self.volumes,
            "atlases": atlases,
            "missing_voxels": self.scan.missing,
            "notes": self.notes,
            "plan": plan and plan.as_dict(),
        }

    @full_precision()
    def save(self, folder: FilePath, also: Sequence[str] = (), *, overwrite: bool = False) -> None:
        """Write all that `rankreg segment` writes; `also` may name "probabilities", "nrrd" and "dicom"."""
        check_extras(also, self.target.name)
        with staged_output(folder, OUTPUTS, overwrite, sum(self.inputs.values(), [])) as scratch:
            self.labels.save(scratch / "labels.nii.gz")
            self.uncertainty.save(scratch / "uncertainty.nii.gz")
            write_table(scratch / "volumes.csv", self.volumes)
            if "probabilities" in also:
                for label in self.ids.tolist():
                    self.probability(label).save(scratch / "probabilities" / f"{label}.nii.gz")
            for extra in {"nrrd", "dicom"}.intersection(also):
                self.labels.save(scratch / EXTRAS[extra], self.target.name)
            write_result(scratch, self.inputs, self.seconds, self.summary, self._report)

    def view(self) -> View:
        """What the report shows."""
        best = self._ranked[0][1]
        atlas = best.solution.transform.warp(Image(best.scan.values[0, 0], best.scan.grid))
        target = Layer.of("Target", [self.target], self.scan.hounsfield)
        return View(target, [Layer.of("Best atlas", [atlas])], "fixed", self.labels, uncertainty=self.uncertainty)

    def _report(self, summary: dict[str, Any]) -> str:
        return segmentation_page(self.target.name, self.view(), summary)


def check_extras(also: Sequence[str], target: str) -> None:
    for extra in also:
        if extra not in EXTRAS:
            raise unknown("output", extra, EXTRAS)
    if "dicom" in also:
        needed("highdicom", "dicom")
        dicom_files(target)
