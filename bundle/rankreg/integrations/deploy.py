"""MONAI Deploy operators, and an app that joins them: `python -m rankreg.integrations.deploy -i INPUT -o OUTPUT`.

INPUT holds fixed/ and moving/, each one DICOM series; or target/, one series, and atlases/, a data folder.
Series are read again from their files, by rankreg's reader: the SDK's affine swaps the two in-plane spacings.
"""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator, OperatorSpec
from monai.deploy.operators.dicom_data_loader_operator import DICOMDataLoaderOperator
from monai.deploy.operators.dicom_series_selector_operator import DICOMSeriesSelectorOperator

from rankreg.errors import InputError
from rankreg.io.dicom.derived import write_series
from rankreg.io.output import staged_output
from rankreg.workflows.register.result import OUTPUTS
from rankreg.workflows.register.run import register
from rankreg.workflows.segment.run import segment

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def _as_folder(selection: Any, role: str) -> Iterator[Path]:
    """The files that a `DICOMSeriesSelectorOperator` chose, linked into a folder of their own."""
    series = [chosen.series for study in selection for chosen in study.selected_series]
    files = [Path(item.get_native_sop_instance().filename) for each in series for item in each.get_sop_instances()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, role)
        folder.mkdir()
        for number, file in enumerate(files):
            (folder / f"{number}.dcm").symlink_to(file.absolute())
        yield folder


class RegisterOperator(Operator):
    """Takes "fixed" and "moving" from two series selectors, and writes registered/ and the results of `register`."""

    def __init__(
        self, fragment: Any, *args: Any, output_folder: Path, model: Path | None = None, **kwargs: Any
    ) -> None:
        self.output_folder, self.model = Path(output_folder), model
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("fixed")
        spec.input("moving")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        with (
            _as_folder(op_input.receive("fixed"), "fixed") as fixed,
            _as_folder(op_input.receive("moving"), "moving") as moving,
        ):
            result = register(fixed, moving, self.model)
            with staged_output(self.output_folder, ["registered", *OUTPUTS], overwrite=False) as scratch:
                result.save(scratch)
                warped = result.warped
                write_series(scratch / "registered", warped.grid.volume(warped.array[None]), fixed, moving)


class SegmentOperator(Operator):
    """Takes "target" from a series selector, and writes labels.dcm, a DICOM SEG, beside the results of `segment`."""

    def __init__(
        self, fragment: Any, *args: Any, atlases: Path, output_folder: Path, model: Path | None = None, **kwargs: Any
    ) -> None:
        self.atlases, self.output_folder, self.model = atlases, output_folder, model
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("target")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        with _as_folder(op_input.receive("target"), "target") as target:
            result = segment(target, self.atlases, self.model)
            result.save(self.output_folder, ["dicom"])
        for doubt in result.doubts:
            _log.warning(f"Probably failed: {doubt}")


class RankregApp(Application):
    def compose(self) -> None:
        context = Application.init_app_context(self.argv)
        given, model = Path(context.input_path), Path(context.input_path, "model")
        shared: dict[str, Any] = {
            "output_folder": Path(context.output_path),
            "model": model if model.exists() else None,
        }
        if (given / "target").is_dir():
            roles, work = ["target"], SegmentOperator(self, atlases=given / "atlases", name="segment", **shared)
        elif (given / "fixed").is_dir() and (given / "moving").is_dir():
            roles, work = ["fixed", "moving"], RegisterOperator(self, name="register", **shared)
        else:
            raise InputError(f"{given}: needs fixed/ and moving/, or target/ and atlases/")
        for role in roles:
            loader = DICOMDataLoaderOperator(
                self, CountCondition(self, 1), input_folder=given / role, name=f"load_{role}"
            )
            selector = DICOMSeriesSelectorOperator(self, all_matched=True, name=f"select_{role}")
            self.add_flow(loader, selector, {("dicom_study_list", "dicom_study_list")})
            self.add_flow(selector, work, {("study_selected_series_list", role)})


if __name__ == "__main__":
    logging.getLogger("monai.deploy").setLevel(logging.ERROR)  # the SDK's operators log DICOM tags
    try:
        RankregApp().run()
    except InputError as error:
        print(f"rankreg: {error}", file=sys.stderr)
        sys.exit(2)
