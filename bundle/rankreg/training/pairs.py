"""Datasets of pairs of subjects."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from rankreg.errors import InputError
from rankreg.geometry.image import Image, LabelMap
from rankreg.io.folders import case_name
from rankreg.training.cohort import Cohort
from rankreg.training.options import number


class TrainingPairs(Dataset):
    """An endless series of random pairs. Pair n depends on (seed, n) alone, so a resumed run sets `skipped`."""

    def __init__(self, cohort: Cohort, transform: Callable[[Any], Any], seed: int = 0) -> None:
        self.images = [cohort.images[name] for name in cohort.training_names]
        self.transform, self.seed, self.skipped = transform, seed, 0

    def __len__(self) -> int:
        return 2**31 - 1

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        random = np.random.default_rng([self.seed, self.skipped + index])
        chosen = random.choice(len(self.images), 2, replace=False)
        members = [self.transform({"image": self.images[i], "seed": random.integers(2**62)})["image"] for i in chosen]
        image, inside = torch.stack(members, 1)
        return {"image": image, "inside": inside}


class EvaluationPairs(Dataset):
    """The same pairs, with the same noise, every time: {"name", "fixed", "moving"}, each scan on its own grid.

    By default each of `names` is the fixed scan once, in a seeded order; `count` asks for more pairs or fewer. With a
    `fixed` file, every scan is paired with that one; with a `moving` file too, those two are the only pair.
    """

    def __init__(
        self,
        cohort: Cohort,
        names: Sequence[str],
        transform: Callable[[Any], Any] | None = None,
        count: int | None = None,
        fixed: Path | None = None,
        moving: Path | None = None,
        moving_labels: Path | None = None,
        cached: int = 2,
    ) -> None:
        self.cohort, self.transform, self.moving_labels = cohort, transform, moving_labels
        self._read = functools.lru_cache(cached)(self._read_subject)
        self.pairs: list[tuple[str | Path, str | Path]]
        if (moving and not fixed) or (moving_labels and not moving):
            raise InputError("--moving needs --fixed, and --moving_labels needs --moving")
        if fixed:
            sources: Sequence[str | Path] = [moving] if moving else names
            self.pairs = [(fixed, source) for source in sources]
        elif len(names) < 2:
            raise InputError(f"{cohort.folder}: holds one scan, and a pair needs two")
        else:
            order, size = np.random.default_rng(0).permutation(names).tolist(), len(names)
            count = size if count is None else min(number("pairs", count, whole=True), size * (size - 1))
            self.pairs = [(order[n % size], order[(n + 1 + n // size) % size]) for n in range(count)]

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> dict[str, Any]:
        fixed, moving = (self._read(source) for source in self.pairs[index])
        if isinstance(self.pairs[index][1], Path) and self.moving_labels:
            moving = {**moving, "label": LabelMap.read(self.moving_labels)}
        return {"name": f"{moving['name']}_to_{fixed['name']}", "fixed": fixed, "moving": moving}

    def _read_subject(self, source: str | Path) -> dict[str, Any]:
        if isinstance(source, Path):
            subject = {"name": case_name(source), "image": Image.read(source), "label": None}
        else:
            subject = self.cohort.subject(source)
        return self.transform({**subject, "seed": subject["name"]}) if self.transform else subject
