"""Registrations that may fail, for `failures.py`. Each way takes a pair and its ordinary result, and gives another."""

import dataclasses
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rankreg import Image, InputError, Transform
from rankreg.geometry.joining import read_transform
from rankreg.geometry.transform import translation
from rankreg.registration.solution import Solution
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.initialization import Initialization

from tests.benchmarks.failure_pairs import Pair, end_of, middle_slice, motion, sets

PEER_SECONDS = 20
GREEDY = "import sys, picsl_greedy as g\nfor words in sys.argv[2:]: getattr(g, sys.argv[1])().execute(words)"


def centred(pair):
    return pair.placed(translation(pair.fixed.grid.centre_mm - pair.moving.grid.centre_mm))


def displaced(pair, random, degrees, shares):
    """Turned by an angle in a range, and shifted by a share of the scan's size."""
    grid = pair.moving.grid
    shift_mm = random.uniform(*shares) * grid.mean_of(grid.extent_mm)
    return centred(pair).placed(motion(pair.fixed.grid, random.uniform(*degrees), shift_mm, random))


def far_turn(pair, usual, random, options):
    pair = displaced(pair, random, (45, 180), (0, 0.3))
    return pair, pair.register().solution


def poor_start(pair, usual, random, options):
    pair = displaced(pair, random, (15, 70), (0.1, 0.3))
    return pair, pair.register(transform=pair.transform, initial="identity").solution


def few_iterations(pair, usual, random, options):
    pair = displaced(pair, random, (5, 25), (0.05, 0.2))
    stages = [stage for stage in usual.plan.stages if not isinstance(stage, Initialization)]
    stages = [dataclasses.replace(stage, iterations=1) if stage.is_level else stage for stage in stages]
    return pair, pair.register(plan=dataclasses.replace(usual.plan, stages=tuple(stages))).solution


def last_level_alone(pair, usual, random, options):
    """A free one gets more steps and less smoothing, as by a user who wants a closer fit."""
    pair = displaced(pair, random, (5, 25), (0.05, 0.2))
    level = [stage for stage in usual.plan.stages if stage.is_level][-1]
    if isinstance(level, Deformable):
        level = dataclasses.replace(level, iterations=20, field_sigma_vox=0.25)
    return pair, pair.register(plan=dataclasses.replace(usual.plan, stages=(level,))).solution


def by_peer(pair, usual, words):
    """The command leaves a matrix in RAS, and perhaps a field. The result gets the plan that tells the kind of pair."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pair.fixed.save(folder / "fixed.nii")
        pair.moving.save(folder / "moving.nii")
        subprocess.run(words, cwd=folder, check=True, capture_output=True, timeout=PEER_SECONDS)
        found = np.loadtxt(folder / "matrix.txt")
        matrix = np.eye(4)
        if len(found) == 3:
            matrix[np.ix_([0, 1, 3], [0, 1, 3])] = found
        else:
            matrix = found
        transform = Transform.linear(pair.fixed.grid, pair.moving.grid, matrix)
        if (folder / "warp.nii").exists():
            transform = read_transform(folder / "warp.nii").then(transform)
    return pair, Solution(transform, usual.plan)


def greedy(pair, usual, random, options):
    """Linear from matched centres and then deformable, as its manual advises. Large scans skip the finest level."""
    pair = displaced(pair, random, (0, 30), (0, 0))
    grid = pair.fixed.grid
    levels = "100x50x0" if grid.voxels > 5e5 else "100x50x10" if min(grid.shape[-grid.ndim :]) >= 16 else "50x10"
    metric = f"NCC {'x'.join('2' * grid.ndim)}" if usual.same_contrast else "NMI"
    common = f"-V 0 -threads 1 -float -i fixed.nii moving.nii -m {metric} -n {levels}"
    steps = [f"{common} -a -dof {6 if usual.plan.same_subject else 12} -ia-image-centers -o matrix.txt"]
    if pair.transform == "deformable":
        steps.append(f"{common} -it matrix.txt -o warp.nii")
    words = [options.greedy_python, "-c", GREEDY, f"Greedy{grid.ndim}D", *steps]
    return by_peer(pair, usual, words)


def niftyreg(pair, usual, random, options):
    """Its linear stage, on two coarse levels. This is a source of fields to judge, and no comparison."""
    pair = displaced(pair, random, (10, 50), (0, 0))
    words = [options.niftyreg / "reg_aladin", "-ref", "fixed.nii", "-flo", "moving.nii", "-aff", "matrix.txt"]
    if usual.plan.same_subject:
        words.append("-rigOnly")
    words += ["-ln", "4" if pair.fixed.grid.voxels > 5e5 else "3", "-lp", "2", "-noSym", "-maxit", "3"]
    return by_peer(pair, usual, words)


def flipped_header(pair, usual, random, options):
    grid = pair.moving.grid
    normal = grid.direction[:, random.choice(np.flatnonzero(grid.spans))]
    mirror = np.eye(4)
    mirror[:3, :3] -= 2 * np.outer(normal, normal)
    pair = pair.placed(translation(grid.centre_mm) @ mirror @ translation(-grid.centre_mm))
    return pair, pair.register().solution


def other_anatomy(pair, usual, random, options):
    """A heart, or for what is no head, a head."""
    other = "heart_ed" if "brain" in pair.fixed.name or "hippocampus" in pair.fixed.name else "brain"
    image = Image.read(random.choice(sorted((options.data / other / options.split / "images").iterdir())))
    moving = image if pair.fixed.grid.ndim == 3 else middle_slice(image)
    pair = dataclasses.replace(pair, moving=moving, labels=None, points=None)
    return pair, pair.register().solution


def opposite_ends(pair, usual, random, options):
    """Two parts that share no anatomy."""
    grid = pair.fixed.grid
    direction = grid.direction[:, random.choice(np.flatnonzero(np.array(grid.shape) > 24))]
    fixed, moving = end_of(pair.fixed, direction, 0.4), end_of(pair.moving, -direction, 0.4)
    pair = dataclasses.replace(pair, fixed=fixed, moving=moving, labels=None, points=None)
    return pair, pair.register().solution


WAYS = [
    (poor_start, "hard start"),
    (few_iterations, "weakened plan"),
    (greedy, "peer"),
    (flipped_header, "flipped header"),
    (far_turn, "hard start"),
    (last_level_alone, "weakened plan"),
    (other_anatomy, "unrelated scans"),
    (poor_start, "hard start"),
    (niftyreg, "peer"),
    (opposite_ends, "unrelated scans"),
]
WAYS_A_PAIR = 3


def runs_of(pair, n, random, options):
    """The ordinary run of a set's nth pair, and some of the others, as (kind, pair, solution)."""
    usual = pair.register().solution
    yield "ordinary", pair, usual
    for place in range(n * WAYS_A_PAIR, (n + 1) * WAYS_A_PAIR):
        way, kind = WAYS[place % len(WAYS)]
        try:
            yield kind, *way(pair, usual, random, options)
        except (subprocess.SubprocessError, InputError):  # a peer stopped or hung, or its field holds NaN
            print(f"{way.__name__} left no result", file=sys.stderr)


@dataclasses.dataclass(frozen=True)
class Run:
    kind: str
    pair: Pair
    solution: Solution
    score: float | None  # None for unrelated scans, which no transform can align


def run_files(options):
    """For each pair, its set's name and the file of its runs. Only those that the cache lacks are run."""
    for number, (name, (count, make)) in enumerate(sets(options.data, options.split).items()):
        for n in range(count):
            file = options.cache / options.split / f"{name} {n}.runs"
            if not file.exists():
                random = np.random.default_rng([number, n])
                runs = [
                    Run(kind, pair, dataclasses.replace(found, earlier=()), pair.score(found.transform))
                    for kind, pair, found in runs_of(make(n, random), n, random, options)
                ]
                store(file, runs)
            yield name, file


def store(file, value):
    """Whole or not at all, so that a study can be stopped and begun again."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_suffix(".part").write_bytes(pickle.dumps(value))
    file.with_suffix(".part").replace(file)
