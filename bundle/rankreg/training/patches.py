"""Training samples for a `ResidualNet`: patches of scans that the solver has aligned."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from torch import Tensor

from rankreg.geometry.grid import Grid, is_thick
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform, as_batch
from rankreg.ops.sampling import sample
from rankreg.preprocessing.scan import Scan
from rankreg.registration.pairwise import Solver
from rankreg.registration.planning.choices import Choices
from rankreg.registration.stages.residual import network_grid, start_field
from rankreg.training.cohort import Cohort
from rankreg.training.options import number
from rankreg.training.pairs import TrainingPairs
from rankreg.training.transforms import Subject, generator_for

_SOLVED_VOXELS, _MOST_SOLVED = 4e7, 500  # of all the groups that are solved and kept
_SAMPLES_A_GROUP = 8  # a new group is solved after this many samples, so that a short run solves few
_PLACES = 500  # in each scan, about which patches are cut
_SPREAD = 0.1  # of a patch, by which its centre strays from such a place
_UNTURNED_SHARE = 0.25  # of patches keep the scan's own voxels, as in use
_TURN = 2.4  # times the jitter, in radians


class SolvedPatches(TrainingPairs):
    """An endless series of patches: one of a fixed scan, and those of moving scans that the solver maps it to.

    "start" is the solver's map from the first patch to each other one. "clean" holds them all without added noise.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        voxels = np.mean([image.grid.voxels for image in self.cohort.images.values()]) * (self.members - 1)
        self.groups = max(min(int(_SOLVED_VOXELS / voxels), _MOST_SOLVED), math.ceil(len(self.fixed_names) / 2))
        self._solved: dict[int, tuple[list[str], list[Transform]]] = {}
        self._places: dict[str, np.ndarray] = {}

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        position = self._position(index)
        random = np.random.default_rng([self.seed, position])
        group = int(random.integers(min(position // _SAMPLES_A_GROUP + 1, self.groups)))
        if group not in self._solved:
            self._solved[group] = self._solve(group)
        names, transforms = self._solved[group]
        if names[0] not in self._places:
            self._places[names[0]] = self._find_places(names[0])
        fixed = self._patch(self.cohort, names[0], random.choice(self._places[names[0]]), random)
        grid = fixed["image"].grid
        patches, starts = [fixed], []
        for name, transform in zip(names[1:], transforms, strict=True):
            corners = grid.points_at((np.indices((2, 2, 2)).reshape(3, -1).T + 0.5) / 2 * grid.shape - 0.5)
            patches.append(self._patch(self.moving_cohort, name, transform(corners).mean(0), random))
            starts.append(start_field(transform, grid, patches[-1]["image"].grid)[0])
        found = {key: torch.stack([patch[key].values for patch in patches]) for key in ("image", "clean", "inside")}
        found["start"] = torch.stack(starts)
        if self.label_loss is not None and self.classes is not None:
            labels = [patch["label"] for patch in patches]
            found["shares"] = self.classes.shares(labels)
            scored = self.classes.shares(labels, random) if self.classes.are_merged else found["shares"]
            found["anatomy"] = self.label_loss.describe(found["clean"][:, None], scored)
        return found

    def _patch(self, cohort: Cohort, name: str, centre_mm: np.ndarray, random: np.random.Generator) -> dict[str, Any]:
        labels = cohort.labels[name] if self.classes else None
        subject = {"image": cohort.images[name], "label": labels, "centre_mm": centre_mm}
        return self.transform(subject | {"seed": random.integers(2**62)})

    def _solve(self, group: int) -> tuple[list[str], list[Transform]]:
        """Every scan takes part before any does so twice."""
        lap, place = divmod(group * self.members, len(self.fixed_names))
        order = np.random.default_rng([self.seed, lap]).permutation(len(self.fixed_names) * len(self.moving_names))
        fixed_order, moving_order = (
            [names[n] for n in order if n < len(names)] for names in (self.fixed_names, self.moving_names)
        )
        fixed = fixed_order[place]
        following = np.roll(moving_order, -place).tolist()
        names = [fixed, *[name for name in following if name != fixed][: self.members - 1]]
        scans = []
        for cohort, name in zip([self.cohort, *[self.moving_cohort] * len(names[1:])], names, strict=True):
            subject = {"image": cohort.images[name], "seed": name}
            scans.append(Scan.of([(self.degrade(subject) if self.degrade else subject)["image"]]))
        with torch.no_grad():
            solutions = Solver(choices=Choices(same_subject=False))(scans[0], scans[1:])
        return names, [solution.transform for solution in solutions]

    def _find_places(self, name: str) -> np.ndarray:
        """Points in the labels or, with none, in the body; moved inwards until a patch about them lies in the scan."""
        image = self.cohort.images[name]
        wanted = image.values >= image.values.mean()
        if self.classes and self.cohort.labels[name].classes.any():
            wanted = self.cohort.labels[name].classes > 0
        random, grid = np.random.default_rng(0), image.grid
        indices = np.stack(np.unravel_index(random.choice(np.flatnonzero(wanted), _PLACES), grid.shape), 1)
        seen = network_grid(grid, np.array(self.cohort.spacing_mm), self.cohort.shape[0] == 1)
        patch, middle = np.array(self.cohort.shape), np.subtract(seen.shape, 1) / 2
        room, spread = np.maximum(seen.shape - patch, 0) / 2, _SPREAD * (patch - 1)
        places = seen.indices_of(grid.points_at(indices)) + spread * random.normal(size=indices.shape)
        places = np.clip(places, middle - room, middle + room)
        return seen.points_at(places + spread * random.uniform(-0.5, 0.5, places.shape))  # edges must be seen too


class CutPatchd(MapTransform):
    """Cut a patch about the subject's "centre_mm", turned and stretched at random, but never across thick slices.

    The result has "inside" too, which is 1 where the scan has voxels. Its "label" is cut with it.
    `jitter` is the standard deviation of each stretch and shear.
    """

    def __init__(
        self, keys: KeysCollection, shape: Sequence[int], spacing_mm: Sequence[float], jitter: float = 0
    ) -> None:
        super().__init__(keys)
        self.shape, self.spacing_mm = tuple(shape), np.array(spacing_mm)
        self.jitter = number("jitter", jitter, zero=True)

    def __call__(self, data: Subject) -> dict[Hashable, Any]:
        [key], generator = self.keys, generator_for(data, "patch")
        image: Image = data[key]
        grid = self._placed(image.grid, data["centre_mm"], generator)
        corners = image.grid.indices_of(grid.points_at(np.indices((2, 2, 2)).reshape(3, -1).T * grid.shape))
        box = image.grid.box(corners.min(0) - 1, corners.max(0) + 1)
        matrix = as_batch(image.grid.cropped(box).inverse @ grid.affine, image.values)
        values, inside = sample(image.values[box][None, None], None, matrix, grid.shape, coverage=True)[0]
        result = {**data, key: Image(values, grid), "inside": Image(inside, grid)}
        if (labels := data["label"]) is not None:
            classes = sample(labels.classes[box].float()[None, None], None, matrix, grid.shape, nearest=True)[0, 0]
            result["label"] = LabelMap((classes * inside).short(), labels.ids, grid)
        return result

    def _placed(self, scan: Grid, centre_mm: np.ndarray, generator: torch.Generator) -> Grid:
        planar = self.shape[0] == 1
        seen, half = network_grid(scan, self.spacing_mm, planar), np.subtract(self.shape, 1) / 2
        turns = np.array([not (planar or is_thick(self.spacing_mm)), True, True])
        turns &= float(torch.rand((), generator=generator)) > _UNTURNED_SHARE
        centre = seen.indices_of(centre_mm)
        centre = np.where(turns, centre, np.round(centre - half) + half)
        spin, strain, zoom = self.jitter * torch.randn(3, 3, 3, generator=generator).numpy()
        change = _TURN * (spin - spin.T) / math.sqrt(2) + strain + zoom[0, 0] * np.eye(3)
        # SciPy's exponential would wake its own threads, which then spin against the kernels' and double a step's time.
        distortion = torch.linalg.matrix_exp(torch.from_numpy(change * np.outer(turns, turns))).numpy()
        axes = seen.direction @ distortion * seen.spacing_mm
        return Grid.centred(self.shape, axes, seen.points_at(centre))
