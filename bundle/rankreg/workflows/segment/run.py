"""Segmentation of one image from atlases."""

import dataclasses
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from rankreg.devices import choose_device, full_precision
from rankreg.errors import InputError, count_of, unknown
from rankreg.fusion.consensus import batch_size, worth_refining
from rankreg.fusion.posterior import fuse
from rankreg.fusion.rules import RULES
from rankreg.fusion.strays import strays_among
from rankreg.fusion.warped_atlases import AtlasReader
from rankreg.geometry.image import Image
from rankreg.io.output import claimed_output
from rankreg.io.paths import FilePath
from rankreg.metrics.structures import score_structures
from rankreg.preprocessing.scan import Scan
from rankreg.registration.planning.choices import Choices
from rankreg.workflows.evaluate.result import OUTPUTS as SCORES
from rankreg.workflows.evaluate.result import Evaluation
from rankreg.workflows.inputs import Model, notes_on, notes_on_model, solver_for
from rankreg.workflows.record import model_input, paths_of
from rankreg.workflows.segment.atlases import Labelling, choose_atlases, list_atlases, names_from
from rankreg.workflows.segment.result import ASKED, OUTPUTS, Segmentation, check_extras
from rankreg.workflows.segment.votes import refined, register_atlases, rule_for

_FEWEST_ATLASES, _MOST_ATLASES = 30, 100  # the default's limits; beyond 100, time grows and accuracy hardly does
_ATLAS_VOXELS = 6e7  # of all atlases together, that stay in memory. The default count keeps to it if it can
_GROUP_SIZE = 4
_USUAL = Choices(preset="smooth", same_subject=False)


@torch.no_grad()
@full_precision()
def segment(
    target: Any,
    atlases: Any,
    model: Model = None,
    *,
    label_names: FilePath | Mapping[int, str] | None = None,
    fusion: str | None = None,
    most_atlases: int | None = None,
    group_size: int | None = None,
    refine: bool = True,
    preset: str | None = None,
    device: str | torch.device | None = None,
) -> Segmentation:
    """Register atlases to `target`, and fuse their labels.

    Args:
        target: a path, or a nibabel, SimpleITK or MONAI image.
        atlases: a data folder, or a list of (image, labels) pairs.
        label_names: a lookup table (CSV, FreeSurfer's or ITK-SNAP's), or a dictionary from id to name.
        fusion: "learned" (the default), "local", "mvmm" or "vote".
        most_atlases: how many of the best-fitting atlases are used; by default 100, or down to 30 for large scans.
        group_size: how many atlases a group network sees at once; 4 by default.
        preset: as for `register`, but "smooth" by default: atlases that follow the target less closely fuse better.
        model, refine, device: as for `register`.

    Example:
        >>> rankreg.segment("scan.nii.gz", "atlases").labels.save("labels.nii.gz")  # doctest: +SKIP
    """
    began, device = time.perf_counter(), choose_device(device or "cpu")
    if fusion is not None and fusion not in RULES:
        raise unknown("fusion", fusion, RULES)
    size = count_of("group_size", group_size, _GROUP_SIZE)
    solver, sources = solver_for(model, refine, device, usual=_USUAL, preset=preset), list_atlases(atlases)
    if group_size is not None and model is None:
        raise InputError("group_size is a setting of a model's network, and there is no model")
    image = Image.read(target, "target")
    scan = Scan.of([image], device=device)
    affordable = int(np.clip(_ATLAS_VOXELS / image.grid.voxels, _FEWEST_ATLASES, _MOST_ATLASES))
    chosen = choose_atlases(image, scan, sources, count_of("most_atlases", most_atlases, affordable))
    ids, names, labelled_mm = Labelling.of(chosen)
    inputs = {
        "target": paths_of([target]),
        "atlases": paths_of(part for source in chosen for part in (source.image, source.labels)),
    }
    notes, votes = notes_on([image], scan), []
    if label_names is not None:
        names |= names_from(label_names, ids[1:].tolist())
        if unnamed := [label for label in ids[1:].tolist() if label not in names]:
            notes.append(_noted(f"the lookup table has no name for label {', '.join(map(str, unnamed))}"))
        if not isinstance(label_names, Mapping):
            inputs["label_names"] = paths_of([label_names])
    if solver.network is None:
        size = batch_size(scan)
    is_large = len(chosen) * image.grid.voxels > _ATLAS_VOXELS
    for first in range(0, len(chosen), size):
        for vote in register_atlases(scan, chosen[first : first + size], solver):
            notes += vote.notes
            votes.append(vote.put_away() if is_large else vote)
    notes += notes_on_model([vote.stored for vote in votes])
    alike = 2 * sum(vote.stored.same_contrast for vote in votes) > len(votes)
    fusion = fusion or "learned"
    placed: list[AtlasReader] = [vote.atlas for vote in votes]
    together = refine and worth_refining(scan, labelled_mm)
    if together:
        strays = [votes[index] for index in strays_among(scan, placed, ids)]
        notes += [f"{vote.name}: is left out, as its labels land far from the other atlases'" for vote in strays]
        placed = refined(scan, [vote for vote in votes if vote not in strays], ids, alike, solver.choices.preset)
    posterior = fuse(scan, placed, ids, rule_for(fusion, scan, votes, alike, solver))
    best = sorted(votes, key=lambda vote: -vote.fit)[:ASKED]
    votes = [vote.kept() if vote in best else vote for vote in votes]
    inputs |= model_input(model)
    seconds = time.perf_counter() - began
    result = Segmentation(image, scan, votes, posterior, ids, names, fusion, inputs, tuple(notes), seconds, together)
    if not (outvoted := ", ".join(map(str, result.outvoted))):
        return result
    note = f"{image.name}: the atlases do not agree on a place for label {outvoted}; its volume of 0 is no measurement"
    return dataclasses.replace(result, notes=(*notes, _noted(note)))


def _noted(note: str) -> str:
    logging.getLogger("rankreg").warning(note)
    return note


def segment_to_folder(
    target: Any, atlases: Any, out: FilePath, *, also: Sequence[str] = (), overwrite: bool = False, **options: Any
) -> Segmentation:
    """Segment and save, with the folder and the extra outputs checked before the work starts."""
    sources = list_atlases(atlases)
    inputs = [target, *(part for source in sources for part in (source.image, source.labels))]
    inputs.append(options.get("label_names"))
    check_extras(also, paths_of([target])[0])
    with claimed_output(out, OUTPUTS, overwrite, inputs):
        result = segment(target, sources, **options)
        result.save(out, also, overwrite=overwrite)
    return result


def leave_one_out(atlases: Any, out: FilePath | None = None, *, overwrite: bool = False, **options: Any) -> Evaluation:
    """Segment each atlas from the others, and score it against its own labels."""
    sources = list_atlases(atlases)
    if len(sources) < 2:
        raise InputError("leave-one-out needs two or more atlases")
    if options.get("label_names") is not None:
        raise InputError("leave-one-out scores labels by their ids, and has no use for their names")
    if out is not None:
        with claimed_output(out, SCORES, overwrite):
            evaluation = leave_one_out(sources, **options)
            evaluation.save(out, overwrite=overwrite)
        return evaluation
    scores = {}
    for source in tqdm(sources, "atlases", disable=None):
        image, truth = source.read()
        others = [other for other in sources if other is not source]
        name = source.name if source.name not in scores else str(Path(image.name))
        scores[name] = score_structures(truth, segment(image, others, **options).labels)
    return Evaluation({"leave-one-out": scores})
