"""Series whose motion is known in closed form: a chest that breathes as it recovers from an inversion, and a heart."""

from typing import NamedTuple

import nibabel
import numpy as np
from scipy.ndimage import binary_erosion

INVERSION_TIMES_MS = np.array([100, 180, 260, 450, 700, 900, 1100, 1500, 2100, 3100, 4100.0])
EXTENT_MM = 300.0
# Centre and half-axes in mm, proton density, T1 in ms. Each lies over those before it.
TISSUES = {
    "fat": ((0, 0), (135, 110), 0.9, 300),
    "muscle": ((0, 0), (123, 98), 0.6, 1050),
    "lung": ((50, 25), (55, 50), 0.1, 1300),
    "liver": ((-45, -45), (62, 40), 0.7, 600),
    "spleen": ((65, -52), (28, 20), 0.8, 1250),
    "vessel": ((-55, -45), (7, 7), 0.95, 1650),
    "pericardial fat": ((-18, 32), (52, 43), 0.9, 300),
    "right ventricle": ((-38, 34), (27, 31), 0.95, 1600),
    "myocardium": ((-5, 30), (34, 34), 0.75, 1000),
    "left ventricle": ((-5, 30), (23, 23), 0.95, 1650),
    "aorta": ((15, -55), (11, 11), 0.95, 1650),
}


class Breathing(NamedTuple):
    """Two smooth modes of motion, with an amplitude (frame, 2) for each frame."""

    amplitudes_mm: np.ndarray

    def anatomy_at(self, frame, x, y):
        """The point of the anatomy that lies at (x, y) in that frame."""
        depth, sway = self.amplitudes_mm[frame]
        inside = np.exp(-((x / 110) ** 2) - ((y + 10) / 90) ** 2)
        return x + depth * 0.3 * x / 135 + sway * inside * np.cos(y / 60), y + depth * inside + sway * 0.5 * np.sin(
            x / 70
        )


def breathing(rng, depth_mm=8.0):
    """Each frame is taken at another heartbeat, and so at any phase of the breath."""
    phases = rng.uniform(0, 2 * np.pi, len(INVERSION_TIMES_MS))
    amplitudes = depth_mm * np.stack([np.cos(phases), 0.3 * np.sin(phases)], 1)
    return Breathing(amplitudes - amplitudes.mean(0))


def tissue_at(x, y):
    """A place in `TISSUES`, or -1 in the air."""
    tissue = np.full(np.shape(x), -1)
    for index, (centre, axes, _, _) in enumerate(TISSUES.values()):
        tissue[np.hypot((x - centre[0]) / axes[0], (y - centre[1]) / axes[1]) < 1] = index
    return tissue


def pixel_centres(side):
    return np.meshgrid(*[(np.arange(side) + 0.5) * EXTENT_MM / side - EXTENT_MM / 2] * 2, indexing="ij")


def inversion_recovery(motion, rng, side=160, noise=0.03):
    """Magnitude images with Rician noise. Signed signals mix within a pixel, so edges go dark as on a scanner."""
    density, t1 = np.array([tissue[2:] for tissue in TISSUES.values()] + [(0, 1)]).T
    frames = []
    for frame, time in enumerate(INVERSION_TIMES_MS):
        signal = (density * (1 - 2 * np.exp(-time / t1)))[
            tissue_at(*motion.anatomy_at(frame, *pixel_centres(3 * side)))
        ]
        signal = signal.reshape(side, 3, side, 3).mean((1, 3))
        frames.append(np.hypot(signal + rng.normal(0, noise, signal.shape), rng.normal(0, noise, signal.shape)))
    affine = np.diag([EXTENT_MM / side, EXTENT_MM / side, 8, 1])
    affine[:2, 3] = (EXTENT_MM / side - EXTENT_MM) / 2
    return nibabel.Nifti1Image(np.stack(frames, -1)[:, :, None].astype(np.float32), affine)


def anatomy_seen(motion, transforms, x, y):
    """The anatomy (frame, 2, point) that each corrected frame shows at points of the common space."""
    points = np.stack([x, y, np.zeros_like(x)], 1)
    return np.array([motion.anatomy_at(frame, *each(points).T[:2]) for frame, each in enumerate(transforms)])


def wander_mm(motion, transforms):
    """How far a point of the body still lies from its mean place, on average."""
    x, y = pixel_centres(40)
    body = tissue_at(x, y) >= 0
    places = anatomy_seen(motion, transforms, x[body], y[body])
    return float(np.linalg.norm(places - places.mean(0), axis=1).mean())


def fitted_t1(series):
    """In ms at each pixel of (frame, ...): the T1 whose magnitude curve fits best."""
    candidates = np.geomspace(100, 3000, 1200)
    curves = abs(1 - 2 * np.exp(-INVERSION_TIMES_MS / candidates[:, None]))
    curves /= np.linalg.norm(curves, axis=1, keepdims=True)
    return candidates[np.tensordot(curves, series, 1).argmax(0)]


def tissue_t1(series, tissues):
    """The mean T1 of each tissue but the lung, which gives no signal. Pixels on a border are left out."""
    t1 = fitted_t1(series)
    inside = {name: binary_erosion(tissues == index) for index, name in enumerate(TISSUES) if name != "lung"}
    return {name: t1[pixels].mean() for name, pixels in inside.items() if pixels.sum() >= 50}


def t1_errors(motion, corrected, transforms, still):
    """Each tissue's T1 in a corrected series (frame, 1, y, x), as a share of that in the still one, less 1."""
    x, y = (part.T for part in pixel_centres(corrected.shape[-1]))
    seen = anatomy_seen(motion, transforms, x.ravel(), y.ravel()).mean(0).reshape(2, *x.shape)
    found, truth = tissue_t1(corrected[:, 0], tissue_at(*seen)), tissue_t1(still.get_fdata().T[:, 0], tissue_at(x, y))
    return {name: found[name] / truth[name] - 1 for name in found.keys() & truth.keys()}


def beating_ring(frames=8, side=64):
    """A slice of a ventricle whose wall keeps its area, its labels (1 wall, 2 blood), and each frame's inner radius."""
    x, y = np.indices((side, side)) - (side - 1) / 2
    inner = 14 - 2 * (1 - np.cos(2 * np.pi * np.arange(frames) / frames))
    outer = np.sqrt(inner**2 + 20**2 - 14**2)
    blood, heart = (np.clip(radius - np.hypot(x, y)[..., None] + 0.5, 0, 1) for radius in (inner, outer))
    values = 0.6 - 0.4 * heart + 0.8 * blood + np.random.default_rng(0).normal(0, 0.01, blood.shape)
    labels = (heart[..., 0] > 0.5).astype(np.uint8) + (blood[..., 0] > 0.5)
    affine = np.diag([1.5, 1.5, 8, 1])
    return nibabel.Nifti1Image(values[:, :, None], affine), nibabel.Nifti1Image(labels[..., None], affine), inner
