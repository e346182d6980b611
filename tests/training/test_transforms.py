import numpy as np
import pytest
import torch
from rankreg import Image, LabelMap
from rankreg.training import AddNoised, Cohort, CropToLabeld, Normalised
from scipy import stats
from support import SHARED, array, itk_phantom, needs_shared, with_values


def flat(value):
    image = itk_phantom()[0]
    return Image.read(image * 0 + value)


@pytest.mark.parametrize(
    ("noise", "law"), [("gaussian", stats.norm(0.3, 0.2)), ("rician", stats.rice(0.3 / 0.2, scale=0.2))]
)
def test_noise_follows_its_law_and_differs_between_images(noise, law):
    noisy = AddNoised(["a", "b"], noise, 0.2)({"a": flat(0.3), "b": flat(0.3), "seed": 1})
    first, second = (noisy[key].values.flatten().numpy() for key in "ab")
    assert stats.kstest(first, law.cdf).statistic < 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


def test_noise_depends_on_the_seed_alone():
    first, again, other = (AddNoised("a")({"a": flat(0), "seed": seed})["a"].values for seed in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)


def test_normalising_uses_percentiles():
    image = itk_phantom()[0]
    values = array(image)
    values.flat[::1000] = 1e6
    low, high = np.percentile(values, [0.5, 99.5])
    result = Normalised("image")({"image": Image.read(with_values(image, values))})["image"].values
    torch.testing.assert_close(
        result, torch.tensor(np.clip((values - low) / (high - low), 0, 1)).float(), atol=0.02, rtol=0
    )


def test_cropping_holds_the_organ_and_ignores_stray_voxels():
    image, labels = itk_phantom()
    size = np.sum(array(labels) == 4)
    labels[39, 39, 27] = 4
    subject = {"image": Image.read(image), "label": LabelMap.read(labels)}
    cropped = CropToLabeld(["image", "label"], 4, (48, 56, 64))(subject)
    assert cropped["image"].grid.shape == (16, 14, 12)
    assert cropped["label"].ids.tolist() == [0, 4]
    assert np.sum(cropped["label"].array == 4) == size
    assert cropped["image"].values[cropped["label"].classes == 1].median() == pytest.approx(750, rel=0.15)


@needs_shared
@pytest.mark.parametrize("label", [2, 3])
def test_real_kidneys_fit_their_box(label):
    folder = SHARED / "abdomen/train"
    whole, cropped = (Cohort(folder, CropToLabeld(["image", "label"], k, (120, 120, 185))) for k in (None, label))
    for name in whole.names:
        assert np.sum(cropped.subject(name)["label"].array == label) > 0.98 * np.sum(
            whole.subject(name)["label"].array == label
        )
