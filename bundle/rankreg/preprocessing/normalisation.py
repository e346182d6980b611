"""Intensities brought to one scale: over the whole image, or about each voxel."""

from torch import Tensor

from rankreg.geometry.intensity import useful_range
from rankreg.ops import filters


def normalised(values: Tensor, bounds: tuple[float, float] | None = None) -> Tensor:
    """The useful range scaled to [0, 1] and clipped. Missing voxels become 0."""
    low, high = bounds or useful_range(values)
    return (values - low).div_(high - low or 1.0).nan_to_num_(0, 0, 0).clamp_(0, 1)


def levelled(volumes: Tensor, sigma_vox: tuple[float, ...], flat: float) -> Tensor:
    """Each channel less its local mean and over its local spread. A variance below `flat` is not amplified."""
    local_mean = filters.gaussian(tuple(volumes.shape[2:]), sigma_vox)
    detail = volumes - local_mean(volumes)
    return detail * (local_mean(detail.square()) + flat).rsqrt()
