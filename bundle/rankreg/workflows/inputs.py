"""Checks and preparation that the workflows share."""

import logging
from collections.abc import Sequence
from typing import Any

import torch

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform
from rankreg.io.files import FilePath
from rankreg.io.points import Points
from rankreg.networks import RegistrationNet
from rankreg.networks.checkpoint import load_network
from rankreg.preprocessing.scan import Scan
from rankreg.registration.plan import Plan
from rankreg.registration.planning.rules import check_choices
from rankreg.registration.solve import Solver

Model = FilePath | RegistrationNet | None
_log = logging.getLogger("rankreg")


def solver_for(model: Model, refine: bool, device: torch.device, plan: Any = None, **named: str | None) -> Solver:
    """The solver that a user's options ask for, once they are known to agree with each other."""
    choices = {name: value for name, value in named.items() if value is not None}
    if plan is not None and choices:
        raise InputError(f"a plan already settles the {' and '.join(choices)}; edit the plan instead")
    check_choices(**choices)
    if model is None and not refine:
        raise InputError("with no model and no refinement there is nothing to do")
    network = model if model is None or isinstance(model, RegistrationNet) else load_network(model, device)
    solver = Solver(network, refine, None if plan is None else Plan.read(plan), choices)
    if network is not None and solver.kind != "deformable":
        raise InputError(f"a model gives a deformable transform, not a {solver.kind} one")
    return solver


def check_alike(images: Sequence[Image]) -> None:
    for image in images:
        if image.grid.spans.all() != images[0].grid.spans.all():
            raise InputError(f"one of {images[0].name} and {image.name} is a single slice and the other a volume")


def check_labels_lie_on(labels: LabelMap, grid: Grid, image_name: str) -> None:
    elsewhere = len(labels.ids) > 1 and not labels.grid.matches(grid)
    if elsewhere and not Transform.linear(grid, labels.grid).warp(labels).classes.any():
        raise InputError(f"{labels.name}: its labels lie wholly outside {image_name}; check its header")


def check_axes_suit(points: Points, transform: Transform, name: str) -> None:
    if len(points.axes) == 2 and not transform.is_planar:
        raise InputError(f"{name}: has no z column, and the transform is 3-D")


def notes_on(channels: Sequence[Image], scan: Scan) -> list[str]:
    """What had to be decided about a scan. Each note is logged too."""
    notes = [note for image in channels for note in image.notes]
    if scan.missing:
        notes.append(
            f"{channels[0].name}: {scan.missing} voxels are NaN, infinite or outside a channel; they are left out"
        )
    for note in notes:
        _log.warning(note)
    return notes
