"""Checks and preparation that the workflows share."""

import collections
import copy
import logging
from collections.abc import Sequence
from typing import Any

import torch

from rankreg.errors import InputError, unknown
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform
from rankreg.io.paths import FilePath
from rankreg.losses.guidance import Guidance, OwnSimilarity
from rankreg.networks import BaseNet
from rankreg.networks.checkpoint import load_network
from rankreg.preprocessing.scan import Scan
from rankreg.registration.pairwise import Solver
from rankreg.registration.plan import KINDS, Plan
from rankreg.registration.planning.choices import Choices
from rankreg.registration.planning.constants import PRESETS
from rankreg.registration.solution import Solution
from rankreg.registration.solver import METRICS

Model = FilePath | BaseNet | None
_log = logging.getLogger("rankreg")
_SAME = {"same": True, "different": False}
_CHOICES = {
    "transform": list(KINDS),
    "preset": list(PRESETS),
    "metric": [name for name in METRICS if name != "own"],
    "subjects": list(_SAME),
    "contrast": list(_SAME),
}


def solver_for(
    model: Model, refine: bool, device: torch.device, plan: Any = None, usual: Choices = Choices(), **named: Any
) -> Solver:
    """The solver that a user's options ask for, once they are known to agree with each other.

    `usual` holds a command's own defaults.
    """
    given = {name: value for name, value in named.items() if value is not None}
    own_metric = given.pop("metric") if callable(given.get("metric")) else None
    if plan is not None and given:
        raise InputError(f"a plan already settles the {' and '.join(given)}; edit the plan instead")
    for name, value in given.items():
        if value not in _CHOICES[name]:
            raise unknown(name, value, _CHOICES[name])
    choices = Choices(
        given.get("transform", "deformable"),
        given.get("preset", usual.preset),
        "own" if own_metric else given.get("metric"),
        _SAME.get(given.get("subjects", ""), usual.same_subject),
        _SAME.get(given.get("contrast", ""), usual.same_contrast),
    )
    if model is None and not refine:
        raise InputError("with no model and no refinement there is nothing to do")
    if not refine and (ignored := [*given, *["plan"] * (plan is not None), *["metric"] * bool(own_metric)]):
        raise InputError(f"the network alone has no use for the {ignored[0]}; let it be refined")
    network = None if model is None else _network_on(device, model)
    solver = Solver(
        network,
        refine,
        None if plan is None else Plan.read(plan),
        choices,
        Guidance(own_metric and OwnSimilarity(own_metric)),
    )
    if network is not None and solver.kind != "deformable":
        raise InputError(f"a model gives a deformable transform, not a {solver.kind} one")
    return solver


def _network_on(device: torch.device, model: FilePath | BaseNet) -> BaseNet:
    """A caller's own network stays where it is."""
    if not isinstance(model, BaseNet):
        return load_network(model, device)
    return model if next(model.parameters()).device == device else copy.deepcopy(model).to(device)


def usual_choices(images: Sequence[Image], otherwise: Choices = Choices()) -> Choices:
    """Colour pictures are stained sections: their fine detail differs, and every stain is darker than the glass."""
    if all(image.was_colour for image in images):
        return Choices(preset="smooth", same_subject=False, same_contrast=True)
    return otherwise


def check_alike(images: Sequence[Image]) -> None:
    for image in images:
        if image.grid.spans.all() != images[0].grid.spans.all():
            raise InputError(f"one of {images[0].name} and {image.name} is a single slice and the other a volume")


def check_labels_lie_on(labels: LabelMap, grid: Grid, image_name: str) -> None:
    elsewhere = len(labels.ids) > 1 and not labels.grid.matches(grid)
    if elsewhere and not Transform.linear(grid, labels.grid).warp(labels).classes.any():
        raise InputError(f"{labels.name}: its labels lie wholly outside {image_name}; check its header")


def notes_on_model(solutions: Sequence[Solution]) -> list[str]:
    """Each note once, and logged too."""
    counts = collections.Counter(note for solution in solutions for note in solution.notes)
    notes = [
        note if count == len(solutions) else f"for {count} of {len(solutions)} scans, {note}"
        for note, count in counts.items()
    ]
    for note in notes:
        _log.warning(note)
    return notes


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
