"""Registration of one image to another."""

import dataclasses
import logging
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
from rankreg.geometry.transform import Transform
from rankreg.io.files import FilePath, name_of
from rankreg.io.output import OutputFolder
from rankreg.networks import RegistrationNet
from rankreg.networks.checkpoint import load_network
from rankreg.registration.plan import Plan
from rankreg.registration.planner import check_choices, check_plan
from rankreg.registration.scan import Scan
from rankreg.registration.solve import Solver
from rankreg.workflows.result import OUTPUTS, Registration

_log = logging.getLogger(__name__)


@torch.no_grad()
def register(
    fixed: Any,
    moving: Any,
    model: FilePath | RegistrationNet | None = None,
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
        preset: "fast", "default" or "accurate".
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
    began = time.perf_counter()
    named = {"transform": transform, "preset": preset, "metric": metric}
    choices: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    if plan is not None and choices:
        raise InputError(f"a plan already settles the {' and '.join(choices)}; edit the plan instead")
    check_choices(**choices)
    if model is None and not refine:
        raise InputError("with no model and no refinement there is nothing to do")
    given = None if plan is None else Plan.read(plan)
    kind = given.transform if given else transform or "deformable"
    if model is not None and kind != "deformable":
        raise InputError(f"a model gives a deformable transform, not a {kind} one")
    device = choose_device(device or "cpu")
    network = model if model is None or isinstance(model, RegistrationNet) else load_network(model, device)

    fixed_images, moving_images = _channels(fixed, "fixed"), _channels(moving, "moving")
    _check_pair(fixed_images, moving_images)
    scans = _scan(fixed_images, fixed_mask, "fixed", device), _scan(moving_images, moving_mask, "moving", device)
    grids = fixed_images[0].grid, moving_images[0].grid
    start = None if initial is None else _initial(initial, *grids).to(device)
    if start and not start.is_linear and (network is not None or kind != "deformable"):
        raise InputError(f"{'a model' if network else f'a {kind} run'} cannot start from a displacement field")

    if given:
        check_plan(given, scans[0])
    [solution] = Solver(network, refine, given, choices)(scans[0], scans[1:], start)
    result, used = solution.transform.to("cpu"), solution.plan

    notes = (*_notes(fixed_images, scans[0]), *_notes(moving_images, scans[1]))
    for note in notes:
        _log.warning(note)
    sources = {"model": model, "initial": initial, "fixed_mask": fixed_mask, "moving_mask": moving_mask}
    sources = {"fixed": fixed, "moving": moving, **sources}
    inputs = {name: _paths(source) for name, source in sources.items() if source is not None}
    seconds = time.perf_counter() - began
    return Registration(result, used, fixed_images[0], moving_images[0], scans, inputs, notes, seconds)


def register_to_folder(
    fixed: Any, moving: Any, out: FilePath, *, moving_labels: Any = None, overwrite: bool = False, **options: Any
) -> Registration:
    """Register and save, with every input and the folder checked before the work starts."""
    files = [options.get(name) for name in ("initial", "fixed_mask", "moving_mask")]
    OutputFolder(out, OUTPUTS, overwrite, [*_paths(fixed), *_paths(moving), moving_labels, *files])
    labels = None if moving_labels is None else LabelMap.read(moving_labels)
    result = register(fixed, moving, **options)
    result.save(out, labels, overwrite=overwrite)
    return result


def _listed(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def _paths(source: Any) -> list[str]:
    return [item.name if isinstance(item, Image) else name_of(item, "(in memory)") for item in _listed(source)]


def _channels(source: Any, role: str) -> list[Image]:
    return [Image.read(item, role) for item in _listed(source)]


def _scan(images: list[Image], mask: Any, role: str, device: torch.device) -> Scan:
    return Scan.of(images, None if mask is None else Image.read(mask, f"{role} mask"), device)


def _notes(images: list[Image], scan: Scan) -> list[str]:
    notes = [note for image in images for note in image.notes]
    if scan.missing:
        notes.append(
            f"{images[0].name}: {scan.missing} voxels are NaN, infinite or outside a channel; they are left out"
        )
    return notes


def _check_pair(fixed: list[Image], moving: list[Image]) -> None:
    if len(fixed) != len(moving) or not fixed:
        raise InputError(f"each channel needs both images, and there are {len(fixed)} fixed and {len(moving)} moving")
    for image in (*fixed, *moving):
        if image.grid.spans.all() != fixed[0].grid.spans.all():
            raise InputError(f"one of {fixed[0].name} and {image.name} is a single slice and the other a volume")


def _initial(initial: Any, fixed: Grid, moving: Grid) -> Transform:
    if isinstance(initial, Transform):
        start = dataclasses.replace(initial, fixed=fixed, moving=moving, inverse_of=None)
    elif isinstance(initial, str | os.PathLike):
        start = Transform.linear(fixed, moving) if initial == "identity" else Transform.read(initial, fixed, moving)
    else:
        start = Transform.linear(fixed, moving, np.array(initial, float))
    matrix = start.matrix
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.cond(matrix[:3, :3]) > 1e6:
        raise InputError("the initial transform must be an invertible 4×4 matrix")
    return start
