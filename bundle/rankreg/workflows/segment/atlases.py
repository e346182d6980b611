"""Atlases as users give them, and the choice of those that suit a target."""

import dataclasses
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rankreg.errors import InputError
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


def choose_atlases(
    target: Image, scan: Scan, sources: Sequence[AtlasSource], count: int
) -> list[tuple[AtlasSource, Image, LabelMap]]:
    """Read the `count` atlases that fit best before registration. The target itself is one only if nothing else is."""
    images: dict[int, Image] = {}
    scores: dict[int, float] = {}
    for index, source in enumerate(sources):
        images[index] = image = Image.read(source.image, source.name)
        check_alike([target, image])
        if image.grid.matches(target.grid) and image.values.allclose(target.values, 0, 0, equal_nan=True):
            scores[index] = -1
        elif len(sources) > count:
            scores[index] = plain_score(scan, Scan.of([image], device=scan.values.device))
        else:
            scores[index] = 0
        if len(images) > count:
            del images[min(images, key=scores.__getitem__)]
    if -1 in scores.values() and max(scores.values()) > -1:
        logging.getLogger("rankreg").warning(f"{target.name}: is among the atlases; its own labels are left out")
        images = {index: image for index, image in images.items() if scores[index] > -1}
    return [(sources[i], *dataclasses.replace(sources[i], image=image).read()) for i, image in images.items()]


def names_from(table: FilePath | Mapping[int, str], labels: Sequence[int]) -> dict[int, str]:
    """The names of `labels`, from a user's lookup table or dictionary."""
    if isinstance(table, Mapping):
        names, where = {label: str(table[label]) for label in labels if label in table}, "label_names"
    else:
        names, where = read_label_names(table, set(labels)), str(table)
    if not names:
        raise InputError(f"{where}: names none of the atlases' labels, which run from {labels[0]} to {labels[-1]}")
    return names


def structure_names(maps: Sequence[LabelMap]) -> dict[int, str]:
    """Slicer numbers segments in the order of drawing, so atlases can disagree on what a number means."""
    seen: dict[str, tuple[int, str]] = {}
    names: dict[int, str] = {}
    for labels in maps:
        for label, name in labels.names.items():
            if re.fullmatch(r"(Segment|Label)[_ ]\d+", name):  # a default name says nothing
                continue
            if names.setdefault(label, name).casefold() != name.casefold():
                raise InputError(f"{labels.name}: label {label} is '{name}' here and '{names[label]}' in another atlas")
            first, where = seen.setdefault(name.casefold(), (label, labels.name))
            if first != label and where != labels.name:
                raise InputError(f"{labels.name}: '{name}' is label {label} here and {first} in {where}; renumber one")
    return names
