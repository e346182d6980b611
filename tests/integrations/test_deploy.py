"""The MONAI Deploy app, on oblique DICOM with non-square pixels."""

import importlib.util
import os
import resource
import subprocess
import sys
import sysconfig

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from support import (
    array,
    grid_like,
    itk_phantom,
    make_folder,
    mean_dice,
    moved,
    read_dicom,
    read_dicom_seg,
    write_dicom,
)

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("holoscan"), reason="MONAI Deploy needs a venv of its own; .ci/run makes one"
)
GRID = grid_like((44, 28, 18), (3.2, 5, 5.5), (0.1, -0.1, 0.2))
IMAGE, TRUTH = (
    sitk.Resample(part, GRID, sitk.Transform(), sitk.sitkNearestNeighbor) for part in itk_phantom(20, (32, 48, 48), 3.0)
)


def run_app(folder):
    def with_a_large_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (2**25, resource.getrlimit(resource.RLIMIT_STACK)[1]))

    environment = os.environ | {"LD_LIBRARY_PATH": f"{sysconfig.get_path('purelib')}/nvidia/cu13/lib"}
    command = [sys.executable, "-m", "rankreg.integrations.deploy", "-i", "in", "-o", "out"]
    run = subprocess.run(
        command, cwd=folder, env=environment, preexec_fn=with_a_large_stack, capture_output=True, encoding="utf-8"
    )
    assert run.returncode == 0, run.stderr
    assert "secret" not in (run.stdout + run.stderr).lower()


def test_a_series_and_atlases_give_a_seg_in_the_right_place(tmp_path):
    write_dicom(IMAGE, tmp_path / "in/target")
    make_folder(tmp_path / "in/atlases", range(4))
    run_app(tmp_path)
    assert mean_dice(array(TRUTH), read_dicom_seg(tmp_path / "out/labels.dcm", GRID)) > 0.78
    seg = pydicom.dcmread(tmp_path / "out/labels.dcm")
    assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID) == ("2.25.11", "2.25.31")
    for frame in seg.PerFrameFunctionalGroupsSequence:
        index = GRID.TransformPhysicalPointToIndex(
            list(map(float, frame.PlanePositionSequence[0].ImagePositionPatient))
        )[2]
        assert frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID == f"2.25.1.{index + 1}"


def test_two_series_give_a_registered_series(tmp_path):
    write_dicom(IMAGE - 500, tmp_path / "in/fixed", 1)
    write_dicom(
        moved(itk_phantom(20, (32, 48, 48), 3.0)[0] - 500, (40, -20, 10), degrees=15)[0], tmp_path / "in/moving", 2
    )
    run_app(tmp_path)
    registered = read_dicom(tmp_path / "out/registered")
    assert registered.IsSameImageGeometryAs(GRID, 1e-3, 1e-4)
    assert np.median(abs(array(registered) - array(IMAGE - 500))) < 20
    tags = pydicom.dcmread(tmp_path / "out/registered/0001.dcm")
    assert (tags.StudyInstanceUID, tags.FrameOfReferenceUID, len(tags.SourceImageSequence)) == (
        "2.25.12",
        "2.25.31",
        32,
    )
