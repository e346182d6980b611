"""Atlases as users give them, and the choice of those that suit a target."""

import dataclasses
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rankreg.errors import InputError
from rankreg.fusion.consensus import labelled_size_mm
from rankreg.geometry.image import Image, LabelMap
from rankreg.io.folders import Case, case_name, list_cases
from rankreg.io.lookup_tables import read_label_names
from rankreg.io.paths import FilePath
from rankreg.preprocessing.scan import Scan
from rankreg.registration.alignment import plain_score
from rankreg.workflows.inputs import check_alike, check_labels_lie_on
from rankreg.workflows.record import IN_MEMORY, paths_of


@dataclasses.dataclass(frozen=True)
class AtlasSource:
    """An atlas that has not been read: a folder may hold more of them than memory would."""

    name: str
    image: Any
    labels: Any
    read_labels: Callable[[], LabelMap]

    @classmethod
    def of_case(cls, name: str, case: Case) -> "AtlasSource":
        return cls(name, case.image, case.labels, lambda: LabelMap.of(case.read_labels(), str(case.labels)))

    @classmethod
    def of_pair(cls, number: int, pair: Any) -> "AtlasSource":
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError("atlases must be a folder, or a list of (image, labels) pairs")
        [path] = paths_of(pair[:1])
        name = f"atlas {number}" if path == IN_MEMORY else case_name(path)
        return cls(name, pair[0], pair[1], lambda: LabelMap.read(pair[1], f"the labels of {name}"))

    def read(self) -> tuple[Image, LabelMap]:
        image, labels = Image.read(self.image, self.name), self.read_labels()
        check_labels_lie_on(labels, image.grid, image.name)
        return image, labels


def list_atlases(atlases: Any) -> list[AtlasSource]:
    """From a data folder, whose unlabelled scans are left out, or from (image, labels) pairs."""
    if isinstance(atlases, str | os.PathLike):
        sources = [AtlasSource.of_case(name, case) for name, case in list_cases(atlases).items() if case.labels]
        if not sources:
            raise InputError(f"{atlases}: holds no labelled scans; put label maps of the same names in labels/")
        return sources
    sources = [
        pair if isinstance(pair, AtlasSource) else AtlasSource.of_pair(n, pair) for n, pair in enumerate(atlases, 1)
    ]
    if not sources:
        raise InputError("there are no atlases")
    return sources


def choose_atlases(target: Image, scan: Scan, sources: Sequence[AtlasSource], count: int) -> list[AtlasSource]:
    """The `count` atlases that fit best before registration. The target itself is one only if nothing else is."""
    scores = {}
    for index, source in enumerate(sources):
        image = Image.read(source.image, source.name)
        check_alike([target, image])
        if image.grid.matches(target.grid) and image.values.allclose(target.values, 0, 0, equal_nan=True):
            continue
        scores[index] = plain_score(scan, Scan.of([image], device=scan.values.device)) if len(sources) > count else 0
    if not scores:
        return list(sources[:count])
    if len(scores) < len(sources):
        logging.getLogger("rankreg").warning(f"{target.name}: is among the atlases; its own labels are left out")
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:count]
    return [sources[index] for index in sorted(best)]


class Labelling(NamedTuple):
    """What the atlases' label maps hold."""

    ids: np.ndarray
    names: dict[int, str]
    labelled_mm: list[float]  # the size of each atlas's labels together

    @classmethod
    def of(cls, sources: Sequence[AtlasSource]) -> "Labelling":
        """This reads every atlas, so a bad one is refused before any is registered."""
        ids, named, sizes_mm = np.zeros(1, np.int64), [], []
        for source in sources:
            _, labels = source.read()
            ids = np.union1d(ids, labels.ids)
            named.append((labels.name, labels.names))
            sizes_mm.append(labelled_size_mm(labels))
        if len(ids) == 1:
            raise InputError(f"{named[0][0]}: the atlases' label maps are all empty")
        return cls(ids, _structure_names(named), sizes_mm)


def names_from(table: FilePath | Mapping[int, str], labels: Sequence[int]) -> dict[int, str]:
    """The names of `labels`, from a user's lookup table or dictionary."""
    if isinstance(table, Mapping):
        names, where = {label: str(table[label]) for label in labels if label in table}, "label_names"
    else:
        names, where = read_label_names(table, set(labels)), str(table)
    if not names:
        raise InputError(f"{where}: names none of the atlases' labels, which run from {labels[0]} to {labels[-1]}")
    return names


def _structure_names(named: Sequence[tuple[str, Mapping[int, str]]]) -> dict[int, str]:
    """Slicer numbers segments in the order of drawing, so atlases can disagree on what a number means."""
    seen: dict[str, tuple[int, str]] = {}
    names: dict[int, str] = {}
    for file, own in named:
        for label, name in own.items():
            if re.fullmatch(r"(Segment|Label)[_ ]\d+", name):  # a default name says nothing
                continue
            if names.setdefault(label, name).casefold() != name.casefold():
                raise InputError(f"{file}: label {label} is '{name}' here and '{names[label]}' in another atlas")
            first, where = seen.setdefault(name.casefold(), (label, file))
            if first != label and where != file:
                raise InputError(f"{file}: '{name}' is label {label} here and {first} in {where}; renumber one")
    return names
