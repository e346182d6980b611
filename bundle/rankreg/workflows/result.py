"""The result of a registration, and the files that hold it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform, Warpable
from rankreg.io.files import FilePath
from rankreg.io.output import staged_output
from rankreg.metrics.jacobian import jacobian_determinant, jacobian_statistics
from rankreg.preprocessing.scan import Scan
from rankreg.quality.checks import doubts_about
from rankreg.registration.alignment import Alignment
from rankreg.registration.plan import Plan
from rankreg.registration.solve import Solution
from rankreg.report.page import Html, chart, page
from rankreg.report.registration import LEGEND, registration_pictures
from rankreg.workflows.inputs import check_labels_lie_on
from rankreg.workflows.record import paths_of, provenance, write_record

OUTPUTS = (
    "warped.nii.gz",
    "warped_labels.nii.gz",
    "field.nii.gz",
    "inverse_field.nii.gz",
    "linear.tfm",
    "report.html",
    "result.json",
)


@dataclasses.dataclass(frozen=True, eq=False)
class Registration:
    """`transform` maps fixed points to moving points. All else is worked out when it is first asked for."""

    transform: Transform
    fixed: Image
    moving: Image
    scans: tuple[Scan, Scan] = dataclasses.field(repr=False)
    solution: Solution = dataclasses.field(repr=False)
    inputs: Mapping[str, list[str]]
    notes: tuple[str, ...]
    seconds: float

    @property
    def plan(self) -> Plan | None:
        """None if a network alone made the transform."""
        return self.solution.plan

    @property
    def warped(self) -> Image:
        """The moving image on the fixed grid, in its own units."""
        return self.transform.warp(self.moving)

    def warp(self, moving: Warpable, grid: Grid | None = None) -> Warpable:
        """Any image or label map of the moving space, on the fixed grid or on another grid in the fixed space."""
        return dataclasses.replace(self.transform, fixed=grid or self.fixed.grid).warp(moving)

    @property
    def correlation(self) -> float:
        """The mean local correlation after registration; across contrasts, its root mean square."""
        return self._fits[-1].correlation(self.solution.same_contrast)

    @functools.cached_property
    def doubts(self) -> list[str]:
        """Why this registration probably failed; empty if there is no sign that it did."""
        return doubts_about(*self.scans, self.solution)

    @functools.cached_property
    def _fits(self) -> list[Alignment]:
        return self.solution.fits(*self.scans)

    @functools.cached_property
    def _jacobian(self) -> Tensor:
        return jacobian_determinant(self.transform)

    def summary(self) -> dict[str, Any]:
        """What result.json holds."""
        return self._summary(self.inputs)

    def _summary(self, inputs: Mapping[str, list[str]]) -> dict[str, Any]:
        progress = [round(fit.correlation(self.solution.same_contrast), 4) for fit in self._fits]
        return provenance(inputs, self.seconds, self.doubts) | {
            "correlation": {"before": progress[0], "after": progress[-1], "by_level": progress},
            "overlap": round(self._fits[-1].overlap, 4),
            "jacobian": jacobian_statistics(self._jacobian),
            "missing_voxels": {"fixed": self.scans[0].missing, "moving": self.scans[1].missing},
            "notes": self.notes,
            "plan": self.plan and self.plan.as_dict(),
        }

    def pictures(self, warped_labels: LabelMap | None = None) -> Html:
        return registration_pictures(*self.scans, self.solution.before, self.transform, self._jacobian, warped_labels)

    def save(self, folder: FilePath, moving_labels: Any = None, *, overwrite: bool = False) -> None:
        """Write all that `rankreg register` writes. Earlier results in `folder` are replaced only with `overwrite`."""
        labels, inputs = None, dict(self.inputs)
        if moving_labels is not None:
            labels = LabelMap.read(moving_labels)
            check_labels_lie_on(labels, self.moving.grid, self.moving.name)
            labels = self.transform.warp(labels)
            inputs.setdefault("moving_labels", paths_of([moving_labels]))
        sources = [*sum(inputs.values(), []), self.fixed.name, self.moving.name]
        with staged_output(folder, OUTPUTS, overwrite, sources) as scratch:
            self.warped.save(scratch / "warped.nii.gz")
            if labels is not None:
                labels.save(scratch / "warped_labels.nii.gz")
            self.transform.save(scratch / "field.nii.gz")
            self.transform.inverse().save(scratch / "inverse_field.nii.gz")
            if self.transform.is_linear:
                self.transform.save(scratch / "linear.tfm")
            summary = self._summary(inputs)
            write_record(scratch, summary, self._report(summary, labels))

    def _report(self, summary: dict[str, Any], labels: LabelMap | None) -> str:
        facts = {
            "Fixed": self.fixed.name,
            "Moving": self.moving.name,
            "Transform": f"{self.plan.transform if self.plan else 'network alone'}, in {self.seconds:.2f} s",
            "Local correlation": "{before:.2f} before, {after:.2f} after".format(**summary["correlation"]),
            "Overlap": f"{summary['overlap']:.0%} of the fixed image, weighted towards its middle",
            "Volume ratio": "{min:.2f} to {max:.2f}".format(**summary["jacobian"]),
        }
        progress = summary["correlation"]["by_level"]
        convergence = chart("Local correlation", "levels done", range(len(progress)), progress)
        sections = {"Alignment": self.pictures(labels), "Convergence": convergence}
        return page("Registration report", facts, sections, LEGEND, self.doubts, self.notes)
