"""Registration of one image to another."""

import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rankreg.devices import choose_device
from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.stored import invertible, read_transform
from rankreg.geometry.transform import Transform
from rankreg.io.files import FilePath
from rankreg.io.output import check_output
from rankreg.preprocessing.scan import Scan
from rankreg.registration.plan import Plan
from rankreg.registration.planning.rules import check_plan
from rankreg.workflows.inputs import Model, check_alike, notes_on, solver_for
from rankreg.workflows.record import model_input, paths_of
from rankreg.workflows.result import OUTPUTS, Registration


@torch.no_grad()
def register(
    fixed: Any,
    moving: Any,
    model: Model = None,
    *,
    refine: bool = True,
    transform: str | None = None,
    preset: str | None = None,
    metric: str | None = None,
    plan: Plan | Mapping[str, Any] | FilePath | None = None,
    initial: Transform | np.ndarray | FilePath | None = None,
    fixed_mask: Any = None,
    moving_mask: Any = None,
    device: str | torch.device | None = None,
) -> Registration:
    """Find the map from points of `fixed` to points of `moving`.

    Args:
        fixed, moving: paths, or nibabel, SimpleITK or MONAI images; or lists of them, one for each channel.
        model: the folder of a training run. Its network goes first, and is then refined unless `refine` is false.
        transform: "rigid", "affine" or "deformable" (the default).
        preset: "fast", "default", "accurate" or "smooth".
        metric: "correlation", "mind", "mi", "mse" or "low_rank" alone, in place of the default blend.
        plan: an earlier result's plan, or its result.json, in place of the three options above.
        initial: where to start, in place of the search: a `Transform`, a 4×4 matrix in RAS millimetres, the file of an
            ITK transform or field, or "identity".
        fixed_mask, moving_mask: images that are above zero where their scan counts.
        device: "cpu" (the default) or "cuda".

    Raises:
        InputError: for a file or an option that cannot be used.

    Example:
        >>> result = rankreg.register("fixed.nii.gz", "moving.nii.gz")  # doctest: +SKIP
        >>> result.transform.save("field.nii.gz")  # doctest: +SKIP
    """
    began, device = time.perf_counter(), choose_device(device or "cpu")
    solver = solver_for(model, refine, device, plan, transform=transform, preset=preset, metric=metric)
    fixed_images, moving_images = _channels(fixed, "fixed"), _channels(moving, "moving")
    if len(fixed_images) != len(moving_images) or not fixed_images:
        counts = f"{len(fixed_images)} fixed and {len(moving_images)} moving"
        raise InputError(f"each channel needs both images, and there are {counts}")
    check_alike([*fixed_images, *moving_images])
    scans = _scan(fixed_images, fixed_mask, "fixed", device), _scan(moving_images, moving_mask, "moving", device)
    start = None if initial is None else _initial(initial, scans[0].source, scans[1].source).to(device)
    if start and not start.is_linear and (model is not None or solver.kind != "deformable"):
        raise InputError(f"{'a model' if solver.network else f'a {solver.kind} run'} cannot start from a field")
    if solver.plan:
        check_plan(solver.plan, scans[0])

    [solution] = solver(scans[0], scans[1:], start)
    found = solution.transform.to("cpu")

    notes = (*notes_on(fixed_images, scans[0]), *notes_on(moving_images, scans[1]))
    sources = {"initial": initial, "fixed_mask": fixed_mask, "moving_mask": moving_mask}
    sources = {"fixed": fixed, "moving": moving, **sources}
    inputs = {name: paths_of(_listed(source)) for name, source in sources.items() if source is not None}
    inputs |= model_input(model)
    seconds = time.perf_counter() - began
    return Registration(found, fixed_images[0], moving_images[0], scans, solution, inputs, notes, seconds)


def register_to_folder(
    fixed: Any, moving: Any, out: FilePath, *, moving_labels: Any = None, overwrite: bool = False, **options: Any
) -> Registration:
    """Register and save, with every input and the folder checked before the work starts."""
    files = [options.get(name) for name in ("initial", "fixed_mask", "moving_mask")]
    check_output(out, OUTPUTS, overwrite, [*paths_of(_listed(fixed) + _listed(moving)), moving_labels, *files])
    labels = None if moving_labels is None else LabelMap.read(moving_labels)
    result = register(fixed, moving, **options)
    if labels is not None:
        result = dataclasses.replace(result, inputs={**result.inputs, "moving_labels": paths_of([moving_labels])})
    result.save(out, labels, overwrite=overwrite)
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
        start = dataclasses.replace(read_transform(initial, grid=fixed), fixed=fixed, moving=moving, inverse_of=None)
    else:
        start = Transform.linear(fixed, moving, np.array(initial, float))
    if start.matrix.shape != (4, 4):
        raise InputError("the initial transform must be a 4×4 matrix")
    invertible(start.matrix, "initial")
    return start
