"""A global search for where one scan lies in the other: every shift, by FFT, for a few rotations."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import as_batch, translation
from rankreg.ops import filters
from rankreg.ops.descent import central_differences
from rankreg.ops.sampling import sample
from rankreg.preprocessing.normalisation import levelled
from rankreg.preprocessing.scan import Scan

_FAST_FFT_SIZES = np.array(sorted(2**a * 3**b * 5**c for a in range(14) for b in range(2) for c in range(2)))
_EDGE_WEIGHT, _DETAIL_SIGMA_VOX, _FLOOR = 0.7, 2.0, 1e-3
_GOLDEN = (1 + 5**0.5) / 2
_ICOSAHEDRON = [np.roll([0, a, b * _GOLDEN], turn) for a in (1, -1) for b in (1, -1) for turn in range(3)]


def rotation(axis: np.ndarray, degrees: float) -> np.ndarray:
    """The 4×4 rotation about an axis through the origin."""
    x, y, z = axis / np.linalg.norm(axis)
    cross, angle = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), np.radians(degrees)
    matrix = np.eye(4)
    matrix[:3, :3] += np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    return matrix


_TILTS = [rotation(axis, 24) for axis in _ICOSAHEDRON]  # any turn of up to 35° is within 20° of one, or of none


def rotations_to_try(grid: Grid) -> np.ndarray:
    """Small turns about any axis. A stack of thick slices or a 2-D image may also be turned far in its own plane."""
    flat = not grid.spans.all()
    rotations = [np.eye(4), *([] if flat else _TILTS)]
    if flat or grid.spacing_mm.max() > 2 * grid.spacing_mm.min():
        normal = grid.direction[:, grid.slice_axis]
        rotations += [rotation(normal, sign * degrees) for degrees in (22, 45, 68, 90) for sign in (1, -1)]
    return np.stack(rotations)


def best_placements(
    fixed: Scan, moving: Scan, spacing_mm: float, rotations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each rotation (n, 4, 4), the rigid map with the best shift, and its score. Scans are at half that spacing."""
    steps = fixed.grid.direction * spacing_mm
    near = Grid.centred(fixed.grid.shape_at(spacing_mm), steps, fixed.grid.centre_mm)
    extent = abs(fixed.grid.direction.T @ rotations[0, :3, :3].T @ moving.grid.direction) @ moving.grid.extent_mm
    far = Grid.centred(
        np.where(near.spans, np.maximum(np.round(extent / spacing_mm), 2), 1).astype(int), steps, np.zeros(3)
    )
    to_moving = translation(moving.grid.centre_mm) @ rotations
    target = _features(fixed, spacing_mm, near, np.eye(4))
    sources = _features(moving, spacing_mm, far, to_moving)

    # Full padding would cost four times as much. With less, large shifts wrap round, which only adds noise.
    needed = np.maximum(near.shape, far.shape) + np.minimum(near.shape, far.shape) // 4
    size = _FAST_FFT_SIZES[np.searchsorted(_FAST_FFT_SIZES, needed)].tolist()
    spectra = torch.fft.rfftn(sources, size).mul_(torch.fft.rfftn(target, size).conj())
    shading, edges = torch.fft.irfftn(spectra, size).flatten(2).unbind(1)
    # Edges agree in any contrast. Shading agrees in one contrast, and may be reversed in another.
    scores = (torch.maximum(shading, -0.5 * shading) + _EDGE_WEIGHT * edges).cpu().numpy()
    # The last placement is the best by edges alone, for contrasts whose shading misleads.
    turns, peaks = np.arange(len(rotations)), scores.argmax(1)
    edge_turn, edge_peak = divmod(int(edges.cpu().numpy().argmax()), edges.shape[1])
    turns, peaks = np.append(turns, edge_turn), np.transpose(np.unravel_index(np.append(peaks, edge_peak), size))
    centred = np.subtract(far.shape, near.shape) / 2
    shifts = peaks - np.round((peaks - centred) / size) * size
    placements = to_moving[turns] @ far.affine @ np.stack([translation(shift) for shift in shifts]) @ near.inverse
    return placements, scores.max(1)


def _features(scan: Scan, spacing_mm: float, grid: Grid, to_scan: np.ndarray) -> Tensor:
    """Shading and edge strength, each less its local mean and over its local spread; zero outside the scan."""
    image = scan.values[:, :1]
    per_mm = image.new_tensor(spacing_mm / scan.grid.spacing_mm).view(3, 1, 1, 1)
    edges = (central_differences(image) * per_mm).square().sum(2).sqrt()
    coarse = dataclasses.replace(scan, values=torch.cat([image, edges], 1)).at(spacing_mm)
    detail = levelled(coarse.values, filters.rounded(_DETAIL_SIGMA_VOX * spacing_mm / coarse.grid.spacing_mm), _FLOOR)
    if coarse.weight is not None:
        detail = detail * coarse.weight
    placed = sample(
        detail, None, as_batch(coarse.grid.inverse @ to_scan @ grid.affine, image), grid.shape, coverage=True
    )
    return placed[:, :2] * placed[:, 2:]
