"""How kernels walk a batch of volumes: in runs of voxels within one plane, which may span many rows.

Walking row by row would leave lanes idle at each row's end, and rows are short on a coarse level.
"""

from typing import Any

import numpy as np

from rankreg.ops.dispatch import helper, unravel
from rankreg.ops.lanes import floor, ramp

RUN = 4096  # voxels; a large plane has several runs, so 2-D images are threaded too


@helper
def planes(volume: Any) -> Any:
    """(batch, channel, z, y, x) as (batch, channel, z, voxel of the plane)."""
    return volume.reshape(volume.shape[0], volume.shape[1], volume.shape[2], volume.shape[3] * volume.shape[4])


@helper
def count_runs(volume: Any) -> int:
    """For an array from `planes`."""
    return volume.shape[0] * volume.shape[2] * ((volume.shape[3] + RUN - 1) // RUN)


@helper
def run_of(job: int, volume: Any) -> tuple[int, int, int, int]:
    """The batch entry, the plane, and the first and the end voxel."""
    b, z, run = unravel(job, volume.shape[2], (volume.shape[3] + RUN - 1) // RUN)
    return b, z, run * RUN, min(run * RUN + RUN, volume.shape[3])


@helper
def rows_and_columns(i: int, first: int, width: int) -> tuple[Any, Any]:
    """y and x of the eight voxels from `i`. Counting from the run's first row keeps float32 exact."""
    row = first // width
    offsets = ramp(i - row * width)
    rows = floor((offsets + 0.5) * np.float32(1 / width))
    return rows + row, offsets - rows * width
