"""The app in a real MONAI Label server, on loopback."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from support import array, itk_phantom, label_server, mean_dice, with_values, write

pytest.importorskip("monailabel", reason="MONAI Label needs a venv of its own; .ci/run makes one")
SUBJECTS = [itk_phantom(seed, (20, 28, 28), 6.0) for seed in range(5)]


@pytest.fixture
def client(tmp_path):
    (tmp_path / "studies").mkdir()
    for n, (image, _) in enumerate(SUBJECTS):
        write(image, tmp_path / f"studies/s{n}.nii.gz")
    odd = with_values(SUBJECTS[0][0], np.random.default_rng(0).random((20, 28, 28)))
    write(sitk.SmoothingRecursiveGaussian(odd, 8), tmp_path / "studies/s9.nii.gz")
    with label_server(tmp_path) as client:
        yield client


def test_submitted_labels_become_atlases(client, tmp_path):
    def infer(model, study, **parameters):
        reply = client.post(
            f"/infer/{model}", params={"image": study, "output": "image"}, data={"params": json.dumps(parameters)}
        )
        assert reply.status_code == 200, reply.text
        (tmp_path / "reply.nii.gz").write_bytes(reply.content)
        return array(tmp_path / "reply.nii.gz")

    assert client.get("/info/").json()["models"]["segment"]["labels"]["wall"] == 2
    assert client.post("/infer/segment", params={"image": "s0"}).is_error
    for n in (1, 2, 3):
        with open(write(SUBJECTS[n][1], tmp_path / "labels.nii.gz"), "rb") as file:  # noqa: PTH123
            assert client.put(
                "/datastore/label", params={"image": f"s{n}", "tag": "final"}, files={"label": file}
            ).is_success
    assert mean_dice(array(SUBJECTS[0][1]), infer("segment", "s0")) > 0.85
    assert np.corrcoef(infer("register", "s0", moving="s4").ravel(), array(SUBJECTS[0][0]).ravel())[0, 1] > 0.9
    assert client.post("/activelearning/least_certain").json()["id"] == "s9"
    assert len(list(tmp_path.glob("studies/**/s*.nii.gz"))) == 9  # the server deleted nothing of the datastore's
