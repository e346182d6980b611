"""Labels and landmarks that guide a registration, as users give them."""

from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.io.paths import is_path, name_of
from rankreg.io.points import Points
from rankreg.losses.guidance import Landmarks
from rankreg.preprocessing.label_channels import coloured, label_shares, with_labels
from rankreg.preprocessing.scan import Scan
from rankreg.registration.decomposition import fitted_matrix
from rankreg.workflows.inputs import check_labels_lie_on

_ROLES = "fixed", "moving"


def with_guide_labels(scans: tuple[Scan, Scan], sources: Any) -> tuple[Scan, Scan]:
    """The scans, with further channels for the labels that both maps hold."""
    maps = [LabelMap.read(source, f"{role} guide labels") for role, source in _both(sources, "guide_labels")]
    ids = np.intersect1d(maps[0].ids, maps[1].ids)
    if len(ids) < 2:
        raise InputError(f"{maps[0].name} and {maps[1].name} have no label in common, so they can guide nothing")
    guided = []
    for role, scan, labels in zip(_ROLES, scans, maps, strict=True):
        check_labels_lie_on(labels, scan.source, f"the {role} image")
        guided.append(with_labels(scan, label_shares(coloured(labels, ids), scan)))
    return guided[0], guided[1]


def read_landmarks(sources: Any, coordinates: str | None, scans: tuple[Scan, Scan]) -> Landmarks | None:
    """Points are matched by their order."""
    if sources is None:
        if coordinates is not None:
            raise InputError("--coordinates says what guiding landmarks mean, and there are none")
        return None
    named = _both(sources, "guide_landmarks")
    fixed, moving = (
        _points(source, coordinates, scan, name_of(source, f"the {role} landmarks"))
        for (role, source), scan in zip(named, scans, strict=True)
    )
    if len(fixed) != len(moving):
        raise InputError(f"the fixed scan has {len(fixed)} landmarks and the moving one {len(moving)}; they must match")
    return Landmarks(fixed, moving)


def landmark_start(landmarks: Landmarks, scans: tuple[Scan, Scan]) -> Transform:
    matrix = fitted_matrix(landmarks.fixed_mm, landmarks.moving_mm, rigid=True)
    return Transform.linear(scans[0].source, scans[1].source, matrix)


def _both(sources: Any, option: str) -> list[tuple[str, Any]]:
    if not isinstance(sources, list | tuple) or len(sources) != 2:
        raise InputError(f"{option} takes two things: the fixed scan's and the moving scan's")
    return list(zip(_ROLES, sources, strict=True))


def _points(source: Any, coordinates: str | None, scan: Scan, name: str) -> np.ndarray:
    source = Points.read(source, coordinates) if is_path(source) else source
    points = np.asarray(source.ras_mm if isinstance(source, Points) else source, float)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
        raise InputError(f"{name}: must be one or more points of three finite numbers")
    grid = scan.source
    outside = (abs((points - grid.centre_mm) @ grid.direction) > 0.55 * grid.extent_mm)[:, grid.spans].any(1)
    if outside.any():
        raise InputError(
            f"{name}: point {outside.argmax() + 1} lies outside its scan; they must be in mm, and RAS or else "
            "--coordinates LPS"
        )
    return points
