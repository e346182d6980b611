"""The result of a registration, and the files that hold it."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

import rankreg
from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform, Warpable
from rankreg.io.files import FilePath
from rankreg.io.output import OutputFolder
from rankreg.metrics.jacobian import jacobian_determinant
from rankreg.registration.fit import Fit, Judge
from rankreg.registration.plan import Plan
from rankreg.registration.scan import Scan
from rankreg.registration.start import coarse_spacing, plain_starts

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
    """`transform` maps fixed points to moving points. `plan` is None if a network alone made it."""

    transform: Transform
    plan: Plan | None
    fixed: Image
    moving: Image
    scans: tuple[Scan, Scan] = dataclasses.field(repr=False)
    inputs: Mapping[str, list[str]]
    notes: tuple[str, ...]
    seconds: float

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
        return self._correlation(self._fits[1])

    def _correlation(self, fit: Fit) -> float:
        return fit.mean if self.plan is None or self.plan.same_contrast else fit.square**0.5

    @functools.cached_property
    def _before(self) -> Transform:
        grids = self.fixed.grid, self.moving.grid
        return Transform.linear(*grids, plain_starts(*(grid.upright() for grid in grids))[0])

    @functools.cached_property
    def _fits(self) -> list[Fit]:
        fixed, moving = self.scans
        spacing_mm = max(coarse_spacing(fixed.grid, moving.grid) / 3, fixed.grid.mean_of(fixed.grid.spacing_mm))
        return Judge(fixed, moving, spacing_mm)([self._before, self.transform])

    @functools.cached_property
    def _jacobian(self) -> Tensor:
        return jacobian_determinant(self.transform)

    def summary(self) -> dict[str, Any]:
        """What result.json holds."""
        before, after = self._fits
        return {
            "format": 1,
            "rankreg": rankreg.__version__,
            "inputs": self.inputs,
            "seconds": round(self.seconds, 3),
            "correlation": {"before": round(self._correlation(before), 4), "after": round(self.correlation, 4)},
            "overlap": round(after.overlap, 4),
            "jacobian": {"min": round(float(self._jacobian.min()), 4), "max": round(float(self._jacobian.max()), 4)},
            "missing_voxels": {"fixed": self.scans[0].missing, "moving": self.scans[1].missing},
            "notes": self.notes,
            "plan": self.plan and self.plan.as_dict(),
        }

    def save(self, folder: FilePath, moving_labels: Any = None, *, overwrite: bool = False) -> None:
        """Write all that `rankreg register` writes. Earlier results in `folder` are replaced only with `overwrite`."""
        labels = None if moving_labels is None else LabelMap.read(moving_labels)
        if labels and len(labels.ids) > 1 and not labels.grid.matches(self.moving.grid):  # noqa: SIM102
            if not Transform.linear(self.moving.grid, labels.grid).warp(labels).classes.any():
                raise InputError(f"{labels.name}: its labels lie wholly outside {self.moving.name}; check its header")
        sources = [path for paths in self.inputs.values() for path in paths] + [labels and labels.name]
        with OutputFolder(folder, OUTPUTS, overwrite, sources).staged() as scratch:
            self.warped.save(scratch / "warped.nii.gz")
            if labels is not None:
                self.transform.warp(labels).save(scratch / "warped_labels.nii.gz")
            self.transform.save(scratch / "field.nii.gz")
            self.transform.inverse().save(scratch / "inverse_field.nii.gz")
            if self.transform.is_linear:
                self.transform.save(scratch / "linear.tfm")
            self._describe(scratch, labels)

    def _describe(self, folder: Path, labels: LabelMap | None) -> None:
        from rankreg.report.registration import registration_page

        summary = self.summary()
        facts = {
            "Fixed": self.fixed.name,
            "Moving": self.moving.name,
            "Transform": f"{self.plan.transform if self.plan else 'network alone'}, in {self.seconds:.2f} s",
            "Local correlation": "{before:.2f} before, {after:.2f} after".format(**summary["correlation"]),
            "Overlap": f"{summary['overlap']:.0%} of the fixed image, weighted towards its middle",
            "Volume ratio": "{min:.2f} to {max:.2f}".format(**summary["jacobian"]),
        }
        page = registration_page(*self.scans, self._before, self.transform, self._jacobian, labels, facts, self.notes)
        (folder / "report.html").write_text(page, "utf-8", "replace")
        (folder / "result.json").write_text(json.dumps(summary, indent=2) + "\n")
