import numpy as np
import pytest
from rankreg.ops.morphology import dilated, eroded
from scipy import ndimage


@pytest.mark.parametrize("seed", range(5))
def test_masks_change_as_in_scipy(seed):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(4, 12, 3)) < 0.9
    in_plane = ndimage.generate_binary_structure(3, 1)[1:2]
    assert np.array_equal(eroded(mask), ndimage.binary_erosion(mask))
    assert np.array_equal(eroded(mask, (1, 2)), ndimage.binary_erosion(mask, in_plane))
    assert np.array_equal(dilated(~mask, steps=2), ndimage.binary_dilation(~mask, iterations=2))
