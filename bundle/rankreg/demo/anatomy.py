"""A made-up head and chest, as functions of points (n, 3) in RAS millimetres."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

CONTRASTS = ("T1", "T2", "FLAIR", "CT")
_TISSUES = {  # in each of the contrasts
    "air": (0, 0, 0, -1000),
    "fat": (850, 500, 450, -60),
    "bone": (70, 50, 50, 1100),
    "fluid": (140, 1000, 70, 5),
    "grey": (440, 560, 720, 40),
    "white": (660, 350, 520, 28),
    "nucleus": (540, 470, 630, 36),
    "tumour": (980, 800, 950, 60),
    "muscle": (300, 250, 300, 50),
}
LABEL_NAMES = {1: "Ventricles", 2: "Right thalamus", 3: "Left thalamus", 4: "Cerebellum"}
TUMOUR_MM, TUMOUR_RADIUS_MM = (32, 22, 24), 15
# Centres and radii. No head is symmetrical, and the checks for a mirrored header rely on that.
_VENTRICLES = (((10, 2, 20), (6, 27, 8)), ((-9, 6, 21), (5, 22, 7)), ((19, -30, 10), (5, 12, 7)))


class Part(NamedTuple):
    """Later parts lie on top of earlier ones."""

    depth_mm: np.ndarray  # of each point within it; negative outside
    value: float | np.ndarray
    label: int = 0


def painted(parts: list[Part], background: float, voxel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Values, with partial volumes, and labels."""
    values = np.full(len(parts[0].depth_mm), background, np.float32)
    labels = np.zeros(len(values), np.uint8)
    for part in parts:
        values += np.clip(part.depth_mm / voxel_mm + 0.5, 0, 1) * (part.value - values)
        labels[part.depth_mm > 0] = part.label
    return values, labels


def ellipsoid(points: np.ndarray, centre: tuple[float, ...], radii: tuple[float, ...]) -> np.ndarray:
    """About how deep each point lies within it."""
    squares = sum(np.square((points[:, axis] - centre[axis]) / radii[axis]) for axis in range(3))
    return (1 - np.sqrt(squares)) * min(radii)


def waves(points: np.ndarray, seed: int, length_mm: float, count: int = 6) -> np.ndarray:
    """A smooth random pattern, with a standard deviation of about 1."""
    random = np.random.default_rng(seed)
    directions = Rotation.random(count, random).apply([2 * np.pi / length_mm, 0, 0]).astype(np.float32)
    phases = random.uniform(0, 2 * np.pi, (count, 1)).astype(np.float32)
    return np.sin(directions @ points.T + phases).sum(0) * (2 / count) ** 0.5


@dataclasses.dataclass(frozen=True)
class Head:
    person: int = 0  # 0 has the mean shape
    turn_degrees: tuple[float, ...] = (0, 0, 0)
    shift_mm: tuple[float, ...] = (0, 0, 0)
    ventricles: float = 1  # their width, as a multiple of the usual
    has_tumour: bool = False
    is_stripped: bool = False

    def in_mean_shape(self, points: np.ndarray) -> np.ndarray:
        """Where points of this head lie in the mean head."""
        turn = Rotation.from_euler("xyz", self.turn_degrees, degrees=True).as_matrix()
        points = ((points - self.shift_mm) @ turn).astype(np.float32)
        if not self.person:
            return points
        sizes = np.random.default_rng(self.person).uniform(0.97, 1.1, 3).astype(np.float32)
        return sizes * points + 1.3 * np.stack([waves(points, 10 * self.person + n, 110, 3) for n in range(3)], 1)

    def parts(self, points: np.ndarray, contrast: str) -> list[Part]:
        points = self.in_mean_shape(points)
        value: dict[str, Any] = {tissue: values[CONTRASTS.index(contrast)] for tissue, values in _TISSUES.items()}
        # A person's own grain and folds are what tells two people from two visits of one.
        grain = 1 + 0.06 * waves(points, 200 + self.person, 13, 12)
        value |= {tissue: value[tissue] * grain for tissue in ("fat", "white", "nucleus", "muscle")}
        folds = 0.4 * waves(points, 1, 30) + 0.9 * waves(points, 100 + self.person, 18, 12)

        skull = np.maximum(ellipsoid(points, (0, 0, 8), (64, 82, 60)), ellipsoid(points, (0, -30, -26), (50, 44, 36)))
        jaw, neck = ellipsoid(points, (0, 42, -36), (46, 42, 34)), ellipsoid(points, (0, -12, -70), (42, 44, 44))
        cerebrum, cerebellum = (
            ellipsoid(points, (0, 0, 12), (61, 79, 54)),
            ellipsoid(points, (0, -38, -36), (40, 27, 19)),
        )
        parts = [
            Part(np.maximum.reduce([skull + 11, jaw, neck]), value["fat"]),
            Part(np.maximum(jaw, neck) - 6, value["muscle"]),
            Part(skull + 6, value["bone"]),
            *(Part(ellipsoid(points, (x, 64, -38), (11, 11, 11)), value["fluid"]) for x in (-25, 25)),
            Part(skull, value["fluid"]),
            Part(cerebrum - 2 * np.maximum(folds, 0) ** 2, value["grey"]),
            Part(cerebrum - 10 - 7 * folds, value["white"]),
            Part(cerebellum, value["nucleus"], 4),
            Part(ellipsoid(points, (13, -8, 0), (10, 15, 10)), value["grey"], 2),
            Part(ellipsoid(points, (-13, -6, 0), (10, 15, 10)), value["grey"], 3),
        ]
        for centre, (width, length, height) in _VENTRICLES:
            parts.append(Part(ellipsoid(points, centre, (self.ventricles * width, length, height)), value["fluid"], 1))
        if self.has_tumour:
            parts.append(Part(ellipsoid(points, TUMOUR_MM, 3 * (TUMOUR_RADIUS_MM,)), value["tumour"]))
        if self.is_stripped:  # by a mask, which leaves no partial volumes
            parts.append(Part(np.where(np.maximum(cerebrum, cerebellum) > 0, -np.inf, np.inf), value["air"]))
        return parts


def air_in(contrast: str) -> float:
    return _TISSUES["air"][CONTRASTS.index(contrast)]


def chest(points: np.ndarray, contraction: float = 0, breath_mm: float = 0, agent: float = 0) -> list[Part]:
    """A heart, whose wall (label 1) keeps its volume as its cavity (label 2) contracts. Both shares run from 0 to 1."""
    points = points.astype(np.float32)
    body = ellipsoid(points, (0, 0, 0), (84, 70, 400))
    organs = points.copy()
    organs[:, 1] += breath_mm * np.clip((body - 8) / 25, 0, 1)  # the chest wall stays still
    cavity_mm = 22 - 7 * contraction
    wall_mm = (cavity_mm**2 + 31**2 - 22**2) ** 0.5
    return [
        Part(body, 700),
        Part(body - 7, 260 + 40 * agent),
        Part(np.minimum(ellipsoid(organs, (38, -12, 0), (32, 42, 300)), body - 12), 40),
        Part(ellipsoid(organs, (12, 24, 0), (24 - 4 * contraction, 26, 150)), 450 + 500 * agent**0.5),
        Part(ellipsoid(organs, (-22, 10, 0), (wall_mm, wall_mm, 120)), 150 + 200 * agent**2, 1),
        Part(ellipsoid(organs, (-22, 10, 0), (cavity_mm, cavity_mm, 100)), 450 + 550 * agent, 2),
        Part(ellipsoid(organs, (-16, -38, 0), (9, 9, 400)), 450 + 550 * agent),
        Part(ellipsoid(points, (4, -50, 0), (11, 11, 400)), 80),
    ]
