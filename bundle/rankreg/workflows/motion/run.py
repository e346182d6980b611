"""Motion correction of a series: its options, its inputs, and the one resampling."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from rankreg.devices import choose_device, full_precision
from rankreg.errors import InputError, is_number, unknown
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.resampling import INTERPOLATIONS
from rankreg.geometry.stack import Stack
from rankreg.geometry.transform import Transform
from rankreg.io.gradients import Gradients
from rankreg.io.output import claimed_output
from rankreg.io.paths import FilePath
from rankreg.io.volume import MAX_VOXELS
from rankreg.registration.planning.series_rules import SeriesChoices
from rankreg.registration.series import solve_series
from rankreg.workflows.inputs import check_alike, check_labels_lie_on
from rankreg.workflows.motion.result import OUTPUTS, CorrectedSeries
from rankreg.workflows.record import paths_of

_WORDS = {"transform": ("rigid", "deformable"), "deformation": ("smooth", "free"), "interpolation": INTERPOLATIONS}
_MOST_RANK = 16


@torch.no_grad()
@full_precision()
def correct_motion(
    series: Any,
    transform: str | None = None,
    *,
    deformation: str | None = None,
    rank: int | None = None,
    reference: Any = None,
    smooth: float | None = None,
    cyclic: bool = False,
    keep_volume: Any = None,
    labels: Any = None,
    drawn_on: int | None = None,
    interpolation: str | None = None,
    device: str | None = None,
) -> CorrectedSeries:
    """Align the frames of a series to their common space.

    Args:
        series: a 4-D image or DICOM folder, as a path or a nibabel or SimpleITK image; or a list of frames.
        transform: "rigid" (the default) or "deformable".
        deformation: "smooth", as breathing is, or "free", as a heartbeat is. By default the frames show which.
        rank: the most components of changing contrast that a frame's target has. With 0 it is the frames' mean.
        reference: the common space, as a frame's number from 0 or as an image. By default it is the frames' mean.
        smooth: the sigma, in frames, of a Gaussian that smooths the motion over time.
        cyclic: the first frame follows the last, so the smoothing runs round.
        keep_volume: a mask of tissue that keeps its volume.
        labels: a label map, to be carried through all frames and measured.
        drawn_on: the frame that the mask and the labels lie on. By default it is the reference frame, or else 0.
        interpolation: of the corrected series: "nearest", "linear" (the default), "cubic" or "sinc".
        device: "cpu" (the default) or "cuda".
    """
    began, place = time.perf_counter(), choose_device(device or "cpu")
    check_options(transform, deformation, rank, smooth, keep_volume, interpolation)
    if drawn_on is not None and labels is None and keep_volume is None:
        raise InputError("drawn_on names the frame of labels or of a mask, and neither is given")
    sources = _listed(series)
    stack = _read(sources)
    if smooth and smooth > len(stack.frames):
        raise InputError(f"{stack.name}: smooth counts frames, and {smooth:g} is more than its {len(stack.frames)}")
    gradients = Gradients.beside(sources[0], len(stack.frames), stack.grid.volume(np.empty(0)).affine)
    space = None if reference is None else _reference(reference, stack)
    if drawn_on is None:
        drawn_on = space if isinstance(space, int) else 0
    drawn_on = _frame_number("drawn_on", drawn_on, stack)
    structures = None if labels is None else _labels_on(stack, labels, "labels")
    tissue = None if keep_volume is None else _mask(_labels_on(stack, keep_volume, "keep_volume"))
    notes = _notes(stack, space)

    choices = SeriesChoices(
        transform=cast(Any, transform or "rigid"),  # `check_options` has seen that these two are known words
        deformation=cast(Any, deformation),
        rank=rank,
        reference=space,
        smooth_frames=smooth or 0,
        cyclic=cyclic,
        tissue=tissue,
        drawn_on=drawn_on,
    )
    solution = solve_series(stack.frames, choices, place)
    corrected = _resampled(stack, solution.transforms, interpolation)
    others = {"reference": None if is_number(reference) else reference, "keep_volume": keep_volume, "labels": labels}
    inputs = {"series": paths_of(sources)} | {role: paths_of([it]) for role, it in others.items() if it is not None}
    if gradients is not None:
        inputs["gradients"] = paths_of(gradients.files)
    seconds = time.perf_counter() - began
    return CorrectedSeries(stack, corrected, solution, choices, structures, gradients, inputs, notes, seconds)


def motion_to_folder(series: Any, out: FilePath, *, overwrite: bool = False, **options: Any) -> CorrectedSeries:
    inputs = [*_listed(series), *(options.get(role) for role in ("reference", "keep_volume", "labels"))]
    with claimed_output(out, OUTPUTS, overwrite, inputs):
        result = correct_motion(series, **options)
        result.save(out, overwrite=overwrite)
    return result


def check_options(
    transform: str | None = None,
    deformation: str | None = None,
    rank: Any = None,
    smooth: Any = None,
    keep_volume: Any = None,
    interpolation: str | None = None,
) -> None:
    """Refuse what is wrong whatever the series holds."""
    for name, word in (("transform", transform), ("deformation", deformation), ("interpolation", interpolation)):
        if word is not None and word not in _WORDS[name]:
            raise unknown(name, word, _WORDS[name])
    for name, value in (("deformation", deformation), ("keep_volume", keep_volume)):
        if value is not None and transform != "deformable":
            raise InputError(f"a rigid transform has no use for {name}; ask for a deformable one")
    if rank is not None and not (is_number(rank) and rank in range(_MOST_RANK + 1)):
        raise InputError(f"rank must be a whole number from 0 to {_MOST_RANK}, not {rank!r}")
    if rank is not None and deformation == "free":
        raise InputError("a free deformation registers every frame to one frame, so it has no use for a rank")
    if smooth is not None and not (is_number(smooth) and 0 < smooth < math.inf):
        raise InputError(f"smooth must be a number of frames above 0, not {smooth!r}")


def _listed(series: Any) -> list[Any]:
    return list(series) if isinstance(series, list | tuple) else [series]


def _read(sources: Sequence[Any]) -> Stack:
    if not sources:
        raise InputError("series: give a 4-D series, or two or more images")
    stack = Stack.read_series(sources if len(sources) > 1 else sources[0])
    for frame in stack.frames:
        if not frame.grid.matches(stack.grid):
            raise InputError(
                f"{frame.name}: lies on another grid than {stack.frames[0].name}, and a series has one; "
                "`rankreg group` aligns such images"
            )
    return stack


def _frame_number(name: str, number: Any, stack: Stack) -> int:
    if not (is_number(number) and number in range(len(stack.frames))):
        raise InputError(f"{stack.name}: {name} must be a frame from 0 to {len(stack.frames) - 1}, not {number!r}")
    return int(number)


def _reference(reference: Any, stack: Stack) -> int | Image:
    if is_number(reference):
        return _frame_number("reference", reference, stack)
    image = Image.read(reference, "reference")
    check_alike([stack.frames[0], image])
    if image.grid.voxels * len(stack.frames) > MAX_VOXELS:
        raise InputError(f"{image.name}: {len(stack.frames)} frames on its grid are over {MAX_VOXELS:,} voxels")
    return image


def _labels_on(stack: Stack, source: Any, role: str) -> LabelMap:
    labels = LabelMap.read(source, role)
    if len(labels.ids) == 1:
        raise InputError(f"{labels.name}: is empty")
    check_labels_lie_on(labels, stack.grid, stack.name)
    return labels


def _mask(labels: LabelMap) -> Image:
    return Image((labels.classes > 0).float(), labels.grid, labels.name)


def _notes(stack: Stack, reference: int | Image | None) -> tuple[str, ...]:
    notes = [*stack.notes, *(reference.notes if isinstance(reference, Image) else ())]
    if missing := sum(not math.isfinite(frame.values.sum()) for frame in stack.frames):
        notes.append(f"{stack.name}: {missing} frames have voxels that are NaN or infinite; those are left out")
    for note in notes:
        logging.getLogger("rankreg").warning(note)
    return tuple(notes)


def _resampled(stack: Stack, transforms: Sequence[Transform], interpolation: str | None) -> Stack:
    """The frames share one array, so that saving them needs no copy."""
    grid = transforms[0].fixed
    values = np.empty((len(transforms), *grid.shape), np.float32)
    for place, frame, transform in zip(values, stack.frames, transforms, strict=True):
        place[:] = transform.warp(frame, interpolation).array
    return Stack.of(grid.volume(values, kind="series", timing=stack.timing), stack.name)
