"""A series' motion in numbers: each frame's shift and turn, and how far it has moved since the frame before."""

import numpy as np
from scipy.spatial.transform import Rotation

PARAMETERS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
_HEAD_RADIUS_MM = 50  # part of the definition of framewise displacement (Power et al., 2012)


def rigid_parameters(matrices: np.ndarray, centre_mm: np.ndarray) -> np.ndarray:
    """For rigid (n, 4, 4): the centre's shift in mm, and the turns in radians about x, then y, then z, as (n, 6)."""
    shifts = matrices[:, :3] @ [*centre_mm, 1] - centre_mm
    return np.hstack([shifts, Rotation.from_matrix(matrices[:, :3, :3]).as_euler("xyz")])


def framewise_displacement(parameters: np.ndarray) -> np.ndarray:
    """In mm, for each frame but the first: the sum of the changes, with turns as arcs on a head."""
    changes = abs(np.diff(parameters, axis=0))
    return changes[:, :3].sum(1) + _HEAD_RADIUS_MM * changes[:, 3:].sum(1)
