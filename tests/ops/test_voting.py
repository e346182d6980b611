import numpy as np
import pytest
import torch
from rankreg.ops import voting
from rankreg.ops.dispatch import torch_forms
from scipy.ndimage import map_coordinates


@pytest.fixture(params=["kernel", "torch"], autouse=True)
def form(request):
    if request.param == "kernel":
        yield
    else:
        with torch_forms():
            yield


@pytest.mark.parametrize("shape", [(5, 6, 7), (1, 6, 7)])
def test_sampled_labels_are_the_two_largest_of_scipys_interpolated_masks(shape):
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 4, shape).astype(np.int16)
    points = rng.uniform(-0.7, np.array(shape)[:, None] - 0.3, (3, 900)).astype(np.float32)
    labels, shares = (part.numpy() for part in voting.sample_labels(*map(torch.from_numpy, (classes, points))))
    inside = ((points > -0.5) & (points < np.array(shape)[:, None] - 0.5)).all(0)
    masks = np.stack([map_coordinates(1.0 * (classes == k), points, order=1, mode="nearest") for k in range(4)], 1)
    two = np.sort(masks, 1)[:, :-3:-1]
    assert 0 < inside.sum() < 900
    assert not shares[~inside].any()
    np.testing.assert_allclose(shares[inside] / 255, (two / two.sum(1, keepdims=True))[inside], atol=0.003)
    np.testing.assert_allclose(np.take_along_axis(masks, labels, 1)[shares > 0], two[shares > 0], atol=1e-5)


def test_votes_and_patch_distances_match_plain_loops():
    rng = np.random.default_rng(0)
    labels, shares = rng.integers(0, 6, (40, 11, 2), np.int16), rng.integers(0, 256, (40, 11, 2), np.uint8)
    shares[:12] *= labels[:12] == 3  # so that some voxels have a single candidate
    voxels, offsets, patch = np.arange(4, 36), np.array([0, -2, 1]), np.array([0, 2, -1, 1])
    weights, images, patches, window = (rng.random(shape, np.float32) for shape in [(3, 11), (40, 11), (32, 4), 4])
    votes, distances = np.zeros((32, 3, 6)), np.zeros((32, 3, 11))
    for i, o, atlas in np.ndindex(32, 3, 11):
        near = voxels[i] + offsets[o]
        np.add.at(votes[i, o], labels[near, atlas], weights[o, atlas] * shares[near, atlas] / 255)
        distances[i, o, atlas] = window @ (images[near + patch, atlas] - patches[i]) ** 2
    expected = np.argsort(-votes.sum(1), 1)[:, :4]
    expected_votes = np.take_along_axis(votes, expected[:, None], 2)
    expected[expected_votes.sum(1) == 0] = voting.NO_LABEL

    given = [torch.from_numpy(each) for each in (labels, shares, voxels, offsets)]
    leading = voting.leading_labels(*given, torch.from_numpy(weights), 6, 4)
    assert (expected == voting.NO_LABEL).any()
    np.testing.assert_array_equal(leading, expected)
    np.testing.assert_allclose(voting.tally(*given, torch.from_numpy(weights)[None], leading), expected_votes, 1e-5)
    found = voting.patch_distances(*map(torch.from_numpy, (patches, images, voxels, offsets, patch, window)))
    np.testing.assert_allclose(found, distances, 1e-5)
