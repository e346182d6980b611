import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai import transforms
from rankreg.integrations.transforms import RandScanNoised, Registerd
from support import array, grid_like, itk_phantom, mean_dice, write


def test_registration_drops_into_a_compose(tmp_path):
    grid = grid_like((38, 44, 22), (4.2, 3.5, 5), (0, 0.1, -0.3), flips=(-1, 1, 1))
    fixed, truth = (sitk.Resample(part, grid, sitk.Transform(), sitk.sitkNearestNeighbor) for part in itk_phantom(0))
    files = {
        key: write(image, tmp_path / f"{key}.nii")
        for key, image in zip(("fixed", "moving", "label"), (fixed, *itk_phantom(1)), strict=True)
    }
    steps = [
        transforms.LoadImaged(list(files), ensure_channel_first=True),
        transforms.Orientationd("moving", "PIL"),
        Registerd("fixed", "moving", label_keys="label"),
        transforms.ConcatItemsd(["fixed", "moving"], "pair"),
    ]
    result = transforms.Compose(steps)(files)
    assert result["pair"].shape == (2, 38, 44, 22)
    assert result["label"].affine.equal(result["fixed"].affine)
    assert mean_dice(array(truth), result["label"][0].numpy().T) > 0.75
    assert np.corrcoef(result["pair"].flatten(1))[0, 1] > 0.8


def test_noise_has_its_sigma_differs_between_keys_and_follows_the_seed():
    image = (torch.rand(1, 30, 30, 30) > 0.5) * 700.0
    noise = RandScanNoised(["a", "b"], "gaussian", 0.2)
    first, again = (noise.set_random_state(3)({"a": image, "b": image}) for _ in range(2))
    assert float((first["a"] - image / 700).std()) == pytest.approx(0.2, rel=0.03)
    assert float((first["a"] - first["b"]).std()) == pytest.approx(0.2 * 2**0.5, rel=0.03)
    assert again["b"].equal(first["b"])
