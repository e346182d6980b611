"""Sets of rotations (n, 4, 4) about the origin, for the search."""

import functools
import itertools

import numpy as np

_GOLDEN = (1 + 5**0.5) / 2
_SPIRAL_RATIOS = 2**0.5, 1.533751168755204  # of Alexa's super-Fibonacci spirals (CVPR 2022)


def about(axes: np.ndarray, degrees: np.ndarray | float) -> np.ndarray:
    """One rotation for each axis (n, 3) or angle (n)."""
    axes = np.atleast_2d(axes)
    cross = np.cross(np.eye(3), (axes / np.linalg.norm(axes, axis=1, keepdims=True))[:, None])
    angles = np.radians(degrees).reshape(-1, 1, 1)
    turns = np.sin(angles) * cross + (1 - np.cos(angles)) * cross @ cross
    return np.eye(4) + np.pad(turns, ((0, 0), (0, 1), (0, 1)))


@functools.cache
def tilts() -> np.ndarray:
    """Any turn of up to 35° is within 20° of one of these, or of none."""
    icosahedron = [np.roll([0, a, b * _GOLDEN], turn) for a in (1, -1) for b in (1, -1) for turn in range(3)]
    return about(np.array(icosahedron), 24)


@functools.cache
def all_turns(count: int) -> np.ndarray:
    """The 24 that take axes to axes, as prone to supine does, and `count` more that are spread evenly."""
    orders, signs = itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    signed_axes = [np.eye(4)[[*order, 3]] * [*sign, 1] for order, sign in itertools.product(orders, signs)]
    square = [matrix for matrix in signed_axes if np.linalg.det(matrix) > 0]
    steps = np.arange(count) + 0.5
    inner, outer = np.sqrt(steps / count), np.sqrt(1 - steps / count)
    first, second = (2 * np.pi * steps / ratio for ratio in _SPIRAL_RATIOS)
    axes = np.stack([inner * np.sin(first), inner * np.cos(first), outer * np.sin(second)], 1)
    return np.concatenate([square, about(axes, np.degrees(2 * np.arccos(outer * np.cos(second))))])
