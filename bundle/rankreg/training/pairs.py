"""Datasets of pairs of subjects."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform
from rankreg.io.folders import case_name
from rankreg.losses import LabelLoss
from rankreg.preprocessing.scan import Scan
from rankreg.registration.stages.network import grid_about, resampled
from rankreg.training import distributed
from rankreg.training.classes import Classes
from rankreg.training.cohort import Cohort
from rankreg.training.options import number

_ANATOMY_BYTES = 2**30  # of subjects' descriptions are kept


class TrainingPairs(Dataset):
    """An endless series of one fixed subject and `members` − 1 moving ones, all different and chosen at random.

    Sample n depends on (seed, n) alone, so a resumed run sets `skipped`, and several processes take turns.
    Moving subjects come from `moving_cohort` if there is one.
    With a `label_loss` and its `classes`, each member also carries the "anatomy" that this loss compares.
    `degrade` adds noise to a whole scan, where the solver must err as it will in use.
    """

    def __init__(
        self,
        cohort: Cohort,
        transform: Callable[[Any], Any],
        seed: int = 0,
        members: int = 2,
        moving_cohort: Cohort | None = None,
        label_loss: LabelLoss | None = None,
        classes: Classes | None = None,
        degrade: Callable[[Any], Any] | None = None,
    ) -> None:
        self.cohort, self.moving_cohort = cohort, moving_cohort or cohort
        self.label_loss, self.classes, self.degrade = label_loss, classes, degrade
        self.transform, self.seed, self.skipped = transform, seed, 0
        self._rank, self._world_size = distributed.rank(), distributed.world_size()
        self.members = number("members", members, whole=True)
        self.fixed_names, self.moving_names = (
            each.labelled_names if label_loss else each.training_names for each in (cohort, self.moving_cohort)
        )
        others = len(self.moving_names) - bool(set(self.fixed_names) & set(self.moving_names))
        if not 2 <= self.members <= others + 1:
            raise InputError(f"members must be from 2 to {others + 1}, as many as these scans allow, not {members}")
        voxels = max(image.grid.voxels for image in cohort.images.values())
        self._most_described = _ANATOMY_BYTES // (8 * classes.count * voxels) if classes else 0

    @functools.cached_property
    def _anatomy(self) -> Callable[[Cohort, str], tuple[Tensor, Grid]]:
        """Made at first use, as a cache cannot be sent to a loader's workers."""
        return functools.lru_cache(self._most_described)(self._describe)

    def _position(self, index: int) -> int:
        """In the series that all processes share."""
        return (self.skipped + index) * self._world_size + self._rank

    def __len__(self) -> int:
        return 2**31 - 1

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        random = np.random.default_rng([self.seed, self._position(index)])
        fixed = self.fixed_names[random.integers(len(self.fixed_names))]
        moving = random.choice([name for name in self.moving_names if name != fixed], self.members - 1, replace=False)
        stack = self.cohort.images[fixed].grid.slices_first()
        height_mm = stack.spacing_mm[0] * (random.integers(stack.shape[0]) - (stack.shape[0] - 1) / 2)
        members = []
        for cohort, name in [(self.cohort, fixed), *((self.moving_cohort, name) for name in moving)]:
            subject = {"image": cohort.images[name], "seed": random.integers(2**62), "height_mm": height_mm}
            members.append(
                self.transform(subject | ({"anatomy": self._anatomy(cohort, name)} if self.label_loss else {}))
            )
        image, inside = torch.stack([member["image"] for member in members], 1)
        anatomy = {"anatomy": torch.stack([member["anatomy"] for member in members])} if self.label_loss else {}
        return {"image": image, "inside": inside, **anatomy}

    def _describe(self, cohort: Cohort, name: str) -> tuple[Tensor, Grid]:
        """A subject as the label loss sees it, over its whole extent, at the network's spacing."""
        assert self.label_loss is not None and self.classes is not None
        scan, spacing_mm, planar = Scan.of([cohort.images[name]]), self.cohort.spacing_mm, self.cohort.shape[0] == 1
        shape = (1, *scan.grid.slices_first().shape_at(spacing_mm)[1:]) if planar else scan.grid.shape_at(spacing_mm)
        grid = grid_about(scan.grid, shape, spacing_mm)
        image = resampled(scan, grid, np.eye(4))[:, :1]
        labels = self.classes.of(cohort.labels[name])
        shares = Transform.linear(grid, scan.grid).resample_shares(labels, labels.ids, grid)[:, :-1]
        if planar:  # each slice on its own
            slices = self.label_loss.describe(image.transpose(0, 2), shares.transpose(0, 2))
            return slices.transpose(0, 2).contiguous(), grid
        return self.label_loss.describe(image, shares), grid


class EvaluationPairs(Dataset):
    """The same pairs, with the same noise, every time: {"name", "fixed", "moving"}, each scan on its own grid.

    By default each of `names` is the fixed scan once, in a seeded order; `count` asks for more pairs or fewer. With a
    `fixed` file, every scan is paired with that one; with a `moving` file too, those two are the only pair. With a
    `moving_cohort`, the moving scans are its `moving_names`.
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
        moving_cohort: Cohort | None = None,
        moving_names: Sequence[str] | None = None,
    ) -> None:
        self.cohort, self.transform, self.moving_labels = cohort, transform, moving_labels
        self.moving_cohort = moving_cohort or cohort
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
            order, others = (
                np.random.default_rng(0).permutation(each).tolist() for each in (names, moving_names or names)
            )
            laps = (
                (name, others[(n + lap) % len(others)])
                for lap in range(1, len(others) + 1)
                for n, name in enumerate(order)
            )
            count = len(names) if count is None else number("pairs", count, whole=True)
            self.pairs = list(itertools.islice((pair for pair in laps if pair[0] != pair[1]), count))

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> dict[str, Any]:
        fixed, moving = map(self._read, (self.cohort, self.moving_cohort), self.pairs[index])
        if isinstance(self.pairs[index][1], Path) and self.moving_labels:
            moving = {**moving, "label": LabelMap.read(self.moving_labels)}
        return {"name": f"{moving['name']}_to_{fixed['name']}", "fixed": fixed, "moving": moving}

    def _read_subject(self, cohort: Cohort, source: str | Path) -> dict[str, Any]:
        if isinstance(source, Path):
            subject = {"name": case_name(source), "image": Image.read(source), "label": None}
        else:
            subject = cohort.subject(source)
        return self.transform({**subject, "seed": subject["name"]}) if self.transform else subject
