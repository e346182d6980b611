"""Registration of one image to another."""

import dataclasses
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rankreg.devices import choose_device, full_precision
from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.joining import read_transform
from rankreg.geometry.steps import invertible
from rankreg.geometry.transform import Transform
from rankreg.io.output import claimed_output
from rankreg.io.paths import FilePath
from rankreg.preprocessing.scan import Scan
from rankreg.registration.plan import Plan
from rankreg.workflows.exchange import check_forms
from rankreg.workflows.inputs import Model, check_alike, notes_on, notes_on_model, solver_for, usual_choices
from rankreg.workflows.record import model_input, paths_of
from rankreg.workflows.register.guides import landmark_start, read_landmarks, with_guide_labels
from rankreg.workflows.register.result import OUTPUTS, Registration


@torch.no_grad()
@full_precision()
def register(
    fixed: Any,
    moving: Any,
    model: Model = None,
    *,
    refine: bool = True,
    transform: str | None = None,
    preset: str | None = None,
    metric: str | Callable[[Tensor, Tensor], Tensor] | None = None,
    subjects: str | None = None,
    contrast: str | None = None,
    plan: Plan | Mapping[str, Any] | FilePath | None = None,
    initial: Transform | np.ndarray | FilePath | None = None,
    fixed_mask: Any = None,
    moving_mask: Any = None,
    guide_labels: tuple[Any, Any] | None = None,
    guide_landmarks: tuple[Any, Any] | None = None,
    coordinates: str | None = None,
    regulariser: Callable[[Tensor], Tensor] | None = None,
    device: str | torch.device | None = None,
    check: bool = True,
) -> Registration:
    """Find the map from points of `fixed` to points of `moving`.

    Args:
        fixed, moving: paths, or nibabel, SimpleITK or MONAI images; or lists of them, one for each channel.
        model: the folder of a training run. Its network improves the result, or steps aside with a note.
        refine: if false, no levels of the solver run on what the network finds.
        transform: "rigid", "affine" or "deformable" (the default).
        preset: "fast", "default", "accurate" or "smooth".
        metric: "correlation", "mind", "mi", "mse" or "low_rank" alone, in place of the default blend; or your own
            torch function `loss(warped, fixed)` of two (1, channel, z, y, x) volumes in [0, 1].
        subjects, contrast: "same" or "different". By default both are found from the images.
        plan: an earlier result's plan, or its result.json, in place of the five options above.
        initial: where to start, in place of the search: a `Transform`, a 4×4 matrix in RAS millimetres, the file of an
            ITK transform or field, or "identity".
        fixed_mask, moving_mask: images that are above zero where their scan counts.
        guide_labels: the fixed and the moving scan's label maps, whose shared labels are aligned with the images.
        guide_landmarks: two lists of matching points, as files or as (n, 3) arrays in RAS millimetres.
        coordinates: "RAS" or "LPS", for landmark tables with x, y and z columns.
        regulariser: your own torch function `penalty(displacement)` of a (1, 3, z, y, x) field in millimetres.
        device: "cpu" (the default) or "cuda".
        check: run the quality checks now, and log a warning for each that fails. If false, they wait until
            `doubts` or `findings` is read, or the result is saved.

    Raises:
        InputError: for a file or an option that cannot be used.

    Example:
        >>> result = rankreg.register("fixed.nii.gz", "moving.nii.gz")  # doctest: +SKIP
        >>> result.transform.save("field.nii.gz")  # doctest: +SKIP
    """
    began, device = time.perf_counter(), choose_device(device or "cpu")
    plan = None if plan is None else Plan.read(plan)  # a bad one is refused before the images are read
    fixed_images, moving_images = _channels(fixed, "fixed"), _channels(moving, "moving")
    if len(fixed_images) != len(moving_images) or not fixed_images:
        counts = f"{len(fixed_images)} fixed and {len(moving_images)} moving"
        raise InputError(f"each channel needs both images, and there are {counts}")
    check_alike([*fixed_images, *moving_images])
    usual = usual_choices([fixed_images[0], moving_images[0]])
    solver = solver_for(
        model,
        refine,
        device,
        plan,
        usual,
        transform=transform,
        preset=preset,
        metric=metric,
        subjects=subjects,
        contrast=contrast,
    )
    scans = _scan(fixed_images, fixed_mask, "fixed", device), _scan(moving_images, moving_mask, "moving", device)
    start = None if initial is None else _initial(initial, scans[0].source, scans[1].source).to(device)
    if not refine and any(guide is not None for guide in (guide_labels, guide_landmarks, regulariser)):
        raise InputError("the network alone takes no guide or regulariser; let it be refined")
    if regulariser is not None and solver.kind != "deformable":
        raise InputError(f"a {solver.kind} transform has no field for a regulariser to act on")
    guided = scans if guide_labels is None else with_guide_labels(scans, guide_labels)
    landmarks = read_landmarks(guide_landmarks, coordinates, scans)
    if landmarks is not None and start is None:
        start = landmark_start(landmarks, scans).to(device)
    guidance = dataclasses.replace(solver.guidance, landmarks=landmarks, regulariser=regulariser)
    solver = dataclasses.replace(solver, guidance=guidance)
    if start and not start.is_linear and (model is not None or solver.kind != "deformable"):
        raise InputError(f"{'a model' if solver.network else f'a {solver.kind} run'} cannot start from a field")
    if solver.plan:
        solver.plan.check_suits(scans[0].grid, scans[1].grid)

    [solution] = solver(guided[0], guided[1:], start)
    found = solution.transform.to("cpu")

    notes = (*notes_on(fixed_images, scans[0]), *notes_on(moving_images, scans[1]), *notes_on_model([solution]))
    sources = {"initial": initial, "fixed_mask": fixed_mask, "moving_mask": moving_mask}
    sources |= {"guide_labels": guide_labels, "guide_landmarks": guide_landmarks}
    sources = {"fixed": fixed, "moving": moving, **sources}
    inputs = {name: paths_of(_listed(source)) for name, source in sources.items() if source is not None}
    inputs |= model_input(model)
    seconds = time.perf_counter() - began
    result = Registration(found, fixed_images[0], moving_images[0], scans, solution, inputs, notes, seconds)
    if check:
        for doubt in result.doubts:
            logging.getLogger("rankreg").warning(f"{result.moving.name}: probably failed: {doubt}")
    return result


def register_to_folder(
    fixed: Any,
    moving: Any,
    out: FilePath,
    *,
    moving_labels: Any = None,
    halfway: bool = False,
    also: Sequence[str] = (),
    overwrite: bool = False,
    **options: Any,
) -> Registration:
    """Register and save, with every input and the folder checked before the work starts."""
    others = [
        options.get(name)
        for name in ("initial", "fixed_mask", "moving_mask", "plan", "guide_labels", "guide_landmarks")
    ]
    inputs = [item for source in (fixed, moving, moving_labels, *others) for item in _listed(source)]
    check_forms(also, _listed(fixed)[0], _listed(moving)[0])
    with claimed_output(out, OUTPUTS, overwrite, inputs):
        labels = None if moving_labels is None else LabelMap.read(moving_labels)
        result = register(fixed, moving, check=False, **options)
        if labels is not None:
            result = dataclasses.replace(result, inputs={**result.inputs, "moving_labels": paths_of([moving_labels])})
        result.save(out, labels, halfway=halfway, also=also, overwrite=overwrite)
    return result


def _listed(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def _channels(source: Any, role: str) -> list[Image]:
    return [Image.read(item, role) for item in _listed(source)]


def _scan(images: list[Image], mask: Any, role: str, device: torch.device) -> Scan:
    return Scan.of(images, None if mask is None else Image.read(mask, f"{role} mask"), device)


def _initial(initial: Any, fixed: Grid, moving: Grid) -> Transform:
    if isinstance(initial, str) and initial == "identity":
        return Transform.linear(fixed, moving)
    if isinstance(initial, Transform | str | os.PathLike):
        start = dataclasses.replace(
            read_transform(initial, grid=fixed, moving=moving), fixed=fixed, moving=moving, inverse_of=None
        )
    else:
        start = Transform.linear(fixed, moving, np.array(initial, float))
    if start.matrix.shape != (4, 4):
        raise InputError("the initial transform must be a 4×4 matrix")
    invertible(start.matrix, "initial")
    return start
