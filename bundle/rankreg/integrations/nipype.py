"""nipype interfaces, whose inputs and outputs are named as those of `nipype.interfaces.ants`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    Directory,
    File,
    InputMultiObject,
    SimpleInterface,
    TraitedSpec,
    isdefined,
    traits,
)

from rankreg.errors import InputError
from rankreg.io.folders import case_name
from rankreg.workflows.apply.files import apply_to_file
from rankreg.workflows.apply.per_frame import frame_files
from rankreg.workflows.exchange import FORMS
from rankreg.workflows.motion.run import motion_to_folder
from rankreg.workflows.register.run import register_to_folder

_INTERPOLATIONS: dict[str, dict[str, Any]] = {
    "Linear": {"interpolation": "linear"},
    "NearestNeighbor": {"interpolation": "nearest"},
    "BSpline": {"interpolation": "cubic"},
    "LanczosWindowedSinc": {"interpolation": "sinc"},
    "GenericLabel": {"labels": True},
    "MultiLabel": {"labels": True},
}


def _scan(about: str, mandatory: bool = True) -> Any:
    """A file, or a folder of DICOM slices."""
    return traits.Either(File(exists=True), Directory(exists=True), mandatory=mandatory, desc=about)


class _Inputs(BaseInterfaceInputSpec):
    num_threads = traits.Int(1, usedefault=True, nohash=True, desc="as many as the node's n_procs")


class _Interface(SimpleInterface):
    def _run_interface(self, runtime: Any) -> Any:
        with _threads(self.inputs.num_threads):
            self._results.update(self._work(Path(runtime.cwd)))
        return runtime

    def _work(self, folder: Path) -> dict[str, Any]:
        raise NotImplementedError

    def _given(self, **names: str) -> dict[str, Any]:
        """The inputs that were set, under the names of rankreg's options."""
        values = {option: getattr(self.inputs, name) for option, name in names.items()}
        return {option: value for option, value in values.items() if isdefined(value)}


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class _RegistrationInputs(_Inputs):
    fixed_image = InputMultiObject(_scan("a channel"), mandatory=True, desc="the image that stays still")
    moving_image = InputMultiObject(_scan("a channel"), mandatory=True, desc="the image to align")
    fixed_image_mask = File(exists=True, desc="only where this is above zero does the fixed image count")
    moving_image_mask = File(exists=True, desc="the same for the moving image")
    initial_moving_transform = File(exists=True, desc="where to start")
    transform = traits.Enum("deformable", "affine", "rigid", desc="deformable by default")
    preset = traits.Str(desc="as for rankreg register")
    model = Directory(exists=True, desc="a training run or an exported bundle")


class _RegistrationOutputs(TraitedSpec):
    warped_image = File(exists=True)
    inverse_warped_image = File(exists=True)
    composite_transform = File(exists=True)
    inverse_composite_transform = File(exists=True)
    forward_transforms = traits.List(File(exists=True), desc="the matrix, then the warp")
    forward_invert_flags = traits.List(traits.Bool())
    reverse_forward_transforms = traits.List(File(exists=True), desc="in the order that ApplyTransforms takes")
    reverse_forward_invert_flags = traits.List(traits.Bool())
    reverse_transforms = traits.List(File(exists=True), desc="for ApplyTransforms, from the fixed space")
    reverse_invert_flags = traits.List(traits.Bool())
    out_matrix = File(exists=True)
    forward_warp_field = File(desc="absent after a rigid or affine run")
    inverse_warp_field = File(desc="absent after a rigid or affine run")
    out_report = File(exists=True)
    probably_failed = traits.Bool()


class Registration(_Interface):
    """`rankreg register`, in the place of ANTs' `Registration` or `RegistrationSynQuick`."""

    input_spec, output_spec = _RegistrationInputs, _RegistrationOutputs

    def _work(self, folder: Path) -> dict[str, Any]:
        options = self._given(
            fixed_mask="fixed_image_mask",
            moving_mask="moving_image_mask",
            initial="initial_moving_transform",
            transform="transform",
            preset="preset",
            model="model",
        )
        fixed, moving = list(self.inputs.fixed_image), list(self.inputs.moving_image)
        result = register_to_folder(fixed, moving, folder, also=["ants"], overwrite=True, **options)
        result.transform.inverse().warp(result.fixed).save(folder / "inverse_warped.nii.gz")
        matrix, warp, inverse_warp, composite, inverse_composite = (str(folder / name) for name in FORMS["ants"])
        count = 1 if result.transform.is_linear else 2
        warps = {} if result.transform.is_linear else {"forward_warp_field": warp, "inverse_warp_field": inverse_warp}
        return warps | {
            "warped_image": str(folder / "warped.nii.gz"),
            "inverse_warped_image": str(folder / "inverse_warped.nii.gz"),
            "composite_transform": composite,
            "inverse_composite_transform": inverse_composite,
            "forward_transforms": [matrix, warp][:count],
            "forward_invert_flags": [False] * count,
            "reverse_forward_transforms": [matrix, warp][:count][::-1],
            "reverse_forward_invert_flags": [False] * count,
            "reverse_transforms": [matrix, inverse_warp][:count],
            "reverse_invert_flags": [True, False][:count],
            "out_matrix": matrix,
            "out_report": str(folder / "report.html"),
            "probably_failed": bool(result.doubts),
        }


class _ApplyInputs(_Inputs):
    input_image = _scan("an image, a label map or a series")
    reference_image = _scan("the grid of the result")
    transforms = InputMultiObject(File(exists=True), mandatory=True, desc="in the order of antsApplyTransforms -t")
    invert_transform_flags = InputMultiObject(traits.Bool(), desc="one for each transform")
    interpolation = traits.Enum(*_INTERPOLATIONS, desc="by default linear, or the nearest label for a label map")
    default_value = traits.Float(desc="outside the input; by default its own background")
    output_image = traits.Str(desc="the result's name; by default the input's, with _trans")


class _ApplyOutputs(TraitedSpec):
    output_image = File(exists=True)


class ApplyTransforms(_Interface):
    """`rankreg apply`, in the place of ANTs' `ApplyTransforms`."""

    input_spec, output_spec = _ApplyInputs, _ApplyOutputs

    def _work(self, folder: Path) -> dict[str, Any]:
        files, source = self.inputs.transforms, self.inputs.input_image
        flags = self.inputs.invert_transform_flags or [False] * len(files)
        if len(flags) != len(files):
            raise InputError(f"there are {len(files)} transforms, and {len(flags)} invert_transform_flags")
        first, *others = [f"inverse:{file}" if inverted else file for file, inverted in zip(files, flags, strict=True)]
        options = self._given(reference="reference_image", fill="default_value")
        if isdefined(self.inputs.interpolation):
            options |= _INTERPOLATIONS[self.inputs.interpolation]
        out = folder / (self.inputs.output_image or f"{case_name(source)}_trans.nii.gz")
        apply_to_file(first, source, out, then=others, overwrite=True, **options)
        return {"output_image": str(out)}


class _MotionInputs(_Inputs):
    input_image = _scan("a 4-D series")
    reference_image = File(exists=True, desc="the common space; by default the frames' mean")
    transform = traits.Enum("rigid", "deformable", desc="rigid by default")
    interpolation = traits.Enum("linear", "nearest", "cubic", "sinc", desc="linear by default")


class _MotionOutputs(TraitedSpec):
    warped_image = File(exists=True, desc="the corrected series")
    forward_transforms = traits.List(File(exists=True), desc="one for each frame")
    motion_parameters = File(exists=True, desc="motion.tsv")
    out_report = File(exists=True)
    probably_failed = traits.Bool()


class MotionCorrection(_Interface):
    """`rankreg motion`. nipype has no ANTs interface for this, so the outputs are named as `Registration`'s."""

    input_spec, output_spec = _MotionInputs, _MotionOutputs

    def _work(self, folder: Path) -> dict[str, Any]:
        options = self._given(reference="reference_image", transform="transform", interpolation="interpolation")
        result = motion_to_folder(self.inputs.input_image, folder, overwrite=True, **options)
        return {
            "warped_image": str(folder / "corrected.nii.gz"),
            "forward_transforms": [str(file) for file in frame_files(folder / "transforms")],
            "motion_parameters": str(folder / "motion.tsv"),
            "out_report": str(folder / "report.html"),
            "probably_failed": bool(result.doubts),
        }
