"""The app in a real MONAI Label server, on loopback."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from support import array, free_port, itk_phantom, label_server, mean_dice, served, with_values, write, write_dicom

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


@pytest.fixture
def archive(tmp_path):
    """Orthanc, with four CT series. It answers this machine alone."""
    program = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
    if not program:
        pytest.skip("needs Debian's orthanc and orthanc-dicomweb")
    port = free_port()
    settings = {
        "HttpPort": port,
        "HttpBindAddresses": ["127.0.0.1"],
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "StorageDirectory": str(tmp_path / "orthanc"),
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        "DicomWeb": {"Enable": True, "Root": "/dicom-web/"},
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    with served([program, tmp_path / "orthanc.json"], port) as client:
        for n, (image, _) in enumerate(SUBJECTS[:4], 1):
            for file in write_dicom(image, tmp_path / f"dicom{n}", n).iterdir():
                assert client.post("/instances", content=file.read_bytes()).is_success
        yield client


def test_on_a_dicomweb_store_as_ohif_uses_it(archive, tmp_path):
    def segment(client):
        wishes = {"result_extension": ".nrrd", "result_dtype": "uint16", "result_compress": False}
        reply = client.post(
            "/infer/segment", params={"image": "2.25.21", "output": "image"}, data={"params": json.dumps(wishes)}
        )
        assert reply.status_code == 200, reply.text
        (tmp_path / "reply.nrrd").write_bytes(reply.content)
        return array(tmp_path / "reply.nrrd")

    url, truth = f"{archive.base_url}/dicom-web", array(SUBJECTS[0][1])
    with label_server(tmp_path / "first", url) as client:
        assert client.post("/activelearning/random", json={}).json()["id"] in {f"2.25.2{n}" for n in (1, 2, 3, 4)}
        for n in (2, 3, 4):
            voxels = {"label": ("label.bin", array(SUBJECTS[n - 1][1]).astype(np.uint8).tobytes())}
            assert client.put("/datastore/label", params={"image": f"2.25.2{n}"}, files=voxels).is_success
        assert len(archive.get("/dicom-web/series", params={"Modality": "SEG"}).json()) == 3
        labels = segment(client)
        assert labels.dtype == np.uint16
        assert mean_dice(truth, labels) > 0.85
        assert client.post("/activelearning/random", json={}).json()["id"] == "2.25.21"
    with label_server(tmp_path / "second", url) as client:  # which knows the labels from the archive alone
        np.testing.assert_array_equal(segment(client), labels)
        assert client.post("/activelearning/least_certain", json={}).json()["id"] == "2.25.21"
