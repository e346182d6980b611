"""The result of a registration, and the files that hold it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from torch import Tensor

from rankreg.devices import full_precision
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.intensity import rim_of
from rankreg.geometry.stack import Stack
from rankreg.geometry.transform import Transform
from rankreg.io.background import in_background
from rankreg.io.files import read_volume, write_volume
from rankreg.io.output import staged_output
from rankreg.io.paths import FilePath
from rankreg.metrics.jacobian import jacobian_determinant, jacobian_statistics
from rankreg.ops.sampling import sample
from rankreg.preprocessing.scan import Scan
from rankreg.quality.checks import findings_about
from rankreg.quality.findings import Finding
from rankreg.registration.alignment import Alignment
from rankreg.registration.decomposition import halves, with_linear_part
from rankreg.registration.plan import Plan
from rankreg.registration.planning.measurements import Measurements
from rankreg.registration.solution import Solution
from rankreg.report.registration import registration_page
from rankreg.report.view import Layer, Mode, View
from rankreg.report.viewer import viewer
from rankreg.workflows import exchange
from rankreg.workflows.inputs import check_labels_lie_on
from rankreg.workflows.record import checked, paths_of, provenance, write_result

OUTPUTS = (
    "warped.nii.gz",
    "warped_labels.nii.gz",
    "field.nii.gz",
    "inverse_field.nii.gz",
    "linear.tfm",
    "log_jacobian.nii.gz",
    *(f"halfway_{role}{part}.nii.gz" for role in ("fixed", "moving") for part in ("", "_field")),
    *exchange.OUTPUTS,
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
    def measurements(self) -> Measurements | None:
        """What was found out about the pair; None if a plan was given, or a network worked alone."""
        return self.solution.measurements

    @property
    def warped(self) -> Image:
        """The moving image on the fixed grid, in its own units."""
        return self.transform.warp(self.moving)

    @property
    def linear(self) -> Transform:
        """The best linear fit to the map within the body: rigid for one patient, and affine for two people."""
        return Transform.linear(self.fixed.grid, self.moving.grid, self._decomposed.matrix)

    @property
    def log_jacobian(self) -> Image:
        """Of the local change of volume, without that of `linear`; above 0 where the moving anatomy is larger."""
        nodes, grid = self.transform.field_grid, self.fixed.grid
        ratio = self._jacobian / float(np.linalg.det(self._decomposed.matrix))
        lookup = Transform.linear(grid, grid).lookup(nodes, grid, ratio)
        values = sample(ratio.clamp_min_(1e-6).log_()[None, None], *lookup)
        return Image(values[0, 0], grid, "log Jacobian")

    @property
    def halfway(self) -> tuple[Transform, Transform]:
        """The maps from the scans' mid-space to the fixed scan, and to the moving one."""
        return halves(self._decomposed)

    @functools.cached_property
    @full_precision()
    def _decomposed(self) -> Transform:
        return with_linear_part(self.transform, self.scans[0], rigid=self.plan is not None and self.plan.same_subject)

    def warp[Warpable: (Image, LabelMap)](self, moving: Warpable, grid: Grid | None = None) -> Warpable:
        """Any image or label map of the moving space, on the fixed grid or on another grid in the fixed space."""
        return dataclasses.replace(self.transform, fixed=grid or self.fixed.grid).warp(moving)

    @property
    def correlation(self) -> float:
        """The mean local correlation after registration; across contrasts, its root mean square."""
        return self._alignments[-1].correlation(self.solution.same_contrast)

    @functools.cached_property
    @full_precision()
    def findings(self) -> list[Finding]:
        """The quality checks that failed, each with its place and what to try."""
        return checked(lambda: findings_about(*self.scans, self.solution), lambda why: Finding("fault", why))

    @property
    def doubts(self) -> list[str]:
        """Why this registration probably failed, a line for each finding; empty if there is no sign that it did."""
        return [str(finding) for finding in self.findings]

    @functools.cached_property
    @full_precision()
    def _alignments(self) -> list[Alignment]:
        return self.solution.alignments(*self.scans)

    @functools.cached_property
    def _jacobian(self) -> Tensor:
        return jacobian_determinant(self.transform)

    def summary(self) -> dict[str, Any]:
        """What result.json holds."""
        return self._summary(self.inputs)

    def _summary(self, inputs: Mapping[str, list[str]]) -> dict[str, Any]:
        progress = [round(fit.correlation(self.solution.same_contrast), 4) for fit in self._alignments]
        return provenance(inputs, self.seconds, self.doubts) | {
            "findings": [finding.as_dict() for finding in self.findings],
            **self._measured(),
            "correlation": {"before": progress[0], "after": progress[-1], "by_level": progress},
            "overlap": round(self._alignments[-1].overlap, 4),
            "jacobian": jacobian_statistics(self._jacobian),
            "missing_voxels": {"fixed": self.scans[0].missing, "moving": self.scans[1].missing},
            "notes": self.notes,
            "plan": self.plan and self.plan.as_dict(),
        }

    def _measured(self) -> dict[str, Any]:
        if self.measurements is not None:
            return self.measurements.as_dict()
        if self.plan is None:
            return {"subjects": None, "contrast": None, "measurements": None}
        return Measurements(0, self.plan.same_contrast, self.plan.same_subject).as_dict() | {"measurements": None}

    def view(self, warped_labels: LabelMap | None = None, warped: Image | None = None) -> View:
        """What the report shows. `warped` spares resampling the moving image again."""
        fixed, moving, after = [self.fixed], [self.moving], [warped or self.warped]
        mode: Mode = "overlay" if self.solution.same_contrast else "edges"
        if colours := _colours_of(self.fixed):
            fixed, mode = list(colours.frames[:3]), "checkerboard"
        if colours := _colours_of(self.moving):
            moving = list(colours.frames[:3])
            after = [self.transform.warp(channel, fill=float(np.median(rim_of(channel.array)))) for channel in moving]
        before = Layer.of("Before", moving, self.scans[1].hounsfield)
        layers = [before.showing("Registered", after), before.placed(self.solution.before)]
        view = View(Layer.of("Fixed", fixed, self.scans[0].hounsfield), layers, mode, warped_labels)
        if self.transform.is_linear:
            return view
        ratio = Image(self._jacobian, self.transform.field_grid)
        return dataclasses.replace(view, transform=self.transform, volume_ratio=ratio)

    def pictures(self, warped_labels: LabelMap | None = None) -> Markup:
        """The report's viewer, as HTML."""
        return viewer(self.view(warped_labels))

    @full_precision()
    def save(
        self,
        folder: FilePath,
        moving_labels: Any = None,
        *,
        halfway: bool = False,
        also: Sequence[str] = (),
        overwrite: bool = False,
    ) -> None:
        """Write all that `rankreg register` writes. Earlier results in `folder` are replaced only with `overwrite`."""
        labels, inputs = None, dict(self.inputs)
        if moving_labels is not None:
            labels = LabelMap.read(moving_labels)
            check_labels_lie_on(labels, self.moving.grid, self.moving.name)
            inputs.setdefault("moving_labels", paths_of([moving_labels]))
        sources = [*sum(inputs.values(), []), self.fixed.name, self.moving.name]
        with staged_output(folder, OUTPUTS, overwrite, sources) as scratch, in_background() as later:
            dense = self.transform.dense()
            warped = dense.warp(self.moving)
            later(warped.save, scratch / "warped.nii.gz")
            if labels is not None:
                labels = dense.warp(labels)
                later(labels.save, scratch / "warped_labels.nii.gz")
            later(write_volume, scratch / "field.nii.gz", dense.as_itk_field())
            del dense  # as large as the inverse, for which it makes room
            later(write_volume, scratch / "inverse_field.nii.gz", self.transform.inverse().as_itk_field())
            self.linear.save(scratch / "linear.tfm")
            if self.plan is None or self.plan.transform == "deformable":
                later(self.log_jacobian.save, scratch / "log_jacobian.nii.gz")
            if halfway:
                for role, image, half in zip(("fixed", "moving"), (self.fixed, self.moving), self.halfway, strict=True):
                    half.warp(image).save(scratch / f"halfway_{role}.nii.gz")
                    half.save(scratch / f"halfway_{role}_field.nii.gz")
            exchange.write_forms(scratch, self.transform, self.fixed, self.moving, also)
            draw = functools.partial(self._report, labels=labels, warped=warped)
            write_result(scratch, inputs, self.seconds, functools.partial(self._summary, inputs), draw)

    def _report(self, summary: dict[str, Any], labels: LabelMap | None, warped: Image) -> str:
        return registration_page(self.fixed.name, self.moving.name, self.view(labels, warped), summary)


def _colours_of(image: Image) -> Stack | None:
    """Registration keeps only a colour picture's luminance, so its file is read again."""
    if not image.was_colour or not Path(image.name).is_file():
        return None
    return Stack.of(read_volume(image.name), image.name)
