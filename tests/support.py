"""Generated inputs, and checks that rest on SimpleITK alone."""

import contextlib
import csv
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from rankreg.cli import main
from rankreg.io.dicom.frames import save_dataset
from rankreg.training.phantoms import phantom

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real scans in ../shared/data are not here")


def itk_phantom(seed=0, shape=(28, 40, 40), spacing=4.0):
    """A phantom and its labels, centred on the origin."""
    pair = []
    image, labels = phantom(seed, shape, spacing)
    for array in (image.values.numpy(), labels.array):
        pair.append(sitk.GetImageFromArray(array))
        pair[-1].SetSpacing([spacing] * 3)
        pair[-1].SetOrigin([-(side - 1) / 2 * spacing for side in shape[::-1]])
    return pair


def grid_like(size, spacing, angles=(0, 0, 0), centre=(0, 0, 0), flips=(1, 1, 1)):
    grid = sitk.Image(list(size), sitk.sitkFloat32)
    direction = np.reshape(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix(), (3, 3)) * flips
    grid.SetSpacing(list(spacing))
    grid.SetDirection(direction.ravel().tolist())
    grid.SetOrigin((centre - direction @ (np.subtract(size, 1) / 2 * spacing)).tolist())
    return grid


def with_values(image, values):
    result = sitk.GetImageFromArray(np.asarray(values))
    result.CopyInformation(image)
    return result


def moved(image, shift=(0, 0, 0), axis=(0, 0, 1), degrees=0):
    """The same voxels elsewhere in the world, and the map from their old places to their new ones."""
    motion = sitk.VersorRigid3DTransform([float(a) for a in axis], np.radians(degrees), [float(s) for s in shift])
    motion.SetCenter(image.TransformContinuousIndexToPhysicalPoint((np.subtract(image.GetSize(), 1) / 2).tolist()))
    result = sitk.Image(image)
    result.SetOrigin(motion.TransformPoint(image.GetOrigin()))
    result.SetDirection((np.reshape(motion.GetMatrix(), (3, 3)) @ np.reshape(image.GetDirection(), (3, 3))).ravel())
    return result, motion


def write(image, path):
    sitk.WriteImage(image, str(path))
    return str(path)


def array(image):
    return sitk.GetArrayFromImage(image if isinstance(image, sitk.Image) else sitk.ReadImage(str(image)))


def field_transform(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(str(path), sitk.sitkVectorFloat64))


def as_itk(transform, folder):
    transform.save(folder / "saved_field.nii")
    return field_transform(folder / "saved_field.nii")


def offsets(transform, grid):
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    return array(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *geometry))


def error_mm(found, truth, mask):
    """The mean distance between two ITK transforms, where `mask` is not zero."""
    return np.linalg.norm(offsets(found, mask) - offsets(truth, mask), axis=-1)[array(mask) > 0].mean()


def itk_dice(transform, fixed_labels, moving_labels):
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(fixed_labels, sitk.Resample(moving_labels, fixed_labels, transform, sitk.sitkNearestNeighbor))
    return np.mean([overlap.GetDiceCoefficient(int(label)) for label in np.unique(array(fixed_labels))[1:]])


def apart_mm(first, second):
    return float((first.displacement_mm() - second.displacement_mm()).norm(dim=0).mean())


def smooth_warp(grid, seed, size_mm):
    """A seeded B-spline transform over a grid, with control points moved by about `size_mm`."""
    warp = sitk.BSplineTransformInitializer(grid, [3] * grid.GetDimension())
    warp.SetParameters(np.random.default_rng(seed).normal(0, size_mm, warp.GetNumberOfParameters()).tolist())
    return warp


def make_folder(folder, seeds=range(14), plane=slice(None)):
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for seed in seeds:
        for kind, image in zip(("images", "labels"), itk_phantom(seed, (16, 24, 24 + seed % 3), 6.0), strict=True):
            write(image[:, :, plane], folder / kind / f"case{seed:02d}.nii.gz")
    return folder


def make_bids(folder):
    """One subject with a T1w and a T2w at each of two visits, and another with a T2w alone."""
    scans = [("01", session, kind) for session in "12" for kind in ("T1w", "T2w")] + [("02", "1", "T2w")]
    for seed, (subject, session, kind) in enumerate(scans):
        place = folder / f"sub-{subject}/ses-{session}/anat"
        place.mkdir(parents=True, exist_ok=True)
        write(itk_phantom(seed, (10, 14, 14), 10.0)[0], place / f"sub-{subject}_ses-{session}_{kind}.nii.gz")
    (folder / "dataset_description.json").write_text('{"Name": "phantoms", "BIDSVersion": "1.9.0"}')
    (folder / "participants.tsv").write_text(
        "participant_id\tage\tstatus\nsub-01\t034\tpatient\nsub-02\tn/a\tcontrol\n"
    )
    return folder


def write_dicom(image, folder, series=1):
    """An image as a CT series with all that a derived object must refer to. File names run against the slices."""
    folder.mkdir(parents=True, exist_ok=True)
    direction = np.reshape(image.GetDirection(), (3, 3))
    for index, plane in enumerate(array(image).astype("<i2")):
        tags = pydicom.Dataset()
        tags.file_meta = pydicom.dataset.FileMetaDataset()
        tags.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        tags.SOPClassUID = tags.file_meta.MediaStorageSOPClassUID = pydicom.uid.CTImageStorage
        tags.SOPInstanceUID = tags.file_meta.MediaStorageSOPInstanceUID = f"2.25.{series}.{index + 1}"
        tags.StudyInstanceUID, tags.SeriesInstanceUID, tags.FrameOfReferenceUID = (
            f"2.25.{n}{series}" for n in (1, 2, 3)
        )
        tags.PatientName, tags.PatientID, tags.Modality, tags.SeriesNumber = "Secret^Sam", "SECRET1", "CT", series
        tags.ImagePositionPatient = [round(x, 6) for x in image.TransformIndexToPhysicalPoint((0, 0, index))]
        tags.ImageOrientationPatient = direction.T[:2].ravel().round(8).tolist()
        tags.PixelSpacing, tags.SliceThickness = list(image.GetSpacing()[1::-1]), image.GetSpacing()[2]
        tags.Rows, tags.Columns = plane.shape
        tags.SamplesPerPixel, tags.PhotometricInterpretation, tags.PixelRepresentation = 1, "MONOCHROME2", 1
        tags.BitsAllocated, tags.BitsStored, tags.HighBit, tags.PixelData = 16, 16, 15, plane.tobytes()
        save_dataset(tags, folder / f"{series}-{999 - index}.dcm")
    return folder


def dicom_item(**tags):
    dataset = pydicom.Dataset()
    for name, value in tags.items():
        setattr(dataset, name, value)
    return dataset


def write_dicom_object(path, kind, pixels=None, **tags):
    """One file, with only the tags that are given and those that identify it."""
    usual = {"Modality": "MR", "SeriesNumber": 3, "StudyInstanceUID": "2.25.1", "SeriesInstanceUID": "2.25.7"}
    dataset = dicom_item(SOPClassUID=kind, SOPInstanceUID=pydicom.uid.generate_uid(entropy_srcs=[str(path)]))
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    if pixels is not None:
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.update(dicom_item(**usual | tags))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_structure_set(path, structures, frame="2.25.31"):
    """`structures` maps each name to its contours, which are arrays (n, 3) in LPS."""
    regions, drawings, roles = [], [], []
    for number, (name, contours) in enumerate(structures.items(), 1):
        regions.append(dicom_item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame))
        roles.append(dicom_item(ReferencedROINumber=number, RTROIInterpretedType="ORGAN"))
        lines = [
            dicom_item(
                ContourGeometricType="POINT" if len(points) == 1 else "CLOSED_PLANAR",
                ContourData=np.round(points, 3).ravel().tolist(),
            )
            for points in contours
        ]
        drawings.append(dicom_item(ReferencedROINumber=number, ROIDisplayColor=[255, number, 0], ContourSequence=lines))
    sequences = {"StructureSetROISequence": regions, "ROIContourSequence": drawings, "RTROIObservationsSequence": roles}
    kind = pydicom.uid.RTStructureSetStorage
    return write_dicom_object(path, kind, Modality="RTSTRUCT", SpecificCharacterSet="ISO_IR 100", **sequences)


def sphere_contours(centre, radius, heights):
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    crossed = [z for z in heights if abs(z - centre[2]) < radius]
    return [circle * np.sqrt(radius**2 - (z - centre[2]) ** 2) + [*centre[:2], z] for z in crossed]


def voxel_centres(grid):
    """In LPS, as (z, y, x, 3)."""
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    return array(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry))


def field_on(grid, transform):
    field = sitk.GetImageFromArray(offsets(transform, grid), isVector=True)
    field.CopyInformation(grid)
    return field


def command(line):
    """Run a command line whose words hold no spaces, and return its exit status."""
    return main(line.split())


def carry_real_contours():
    """A sarcoma's contours go from its MR to its CT, as on_ct.dcm, and back again, as back.dcm."""
    Path("case").symlink_to(SHARED / "formats/radiotherapy/sarcoma")
    assert command("register case/CT/image case/MR_T1/image --transform rigid --out out") == 0
    assert command("apply out/field.nii.gz case/MR_T1/mask --reference case/CT/image --out on_ct.dcm") == 0
    assert command("apply out/field.nii.gz on_ct.dcm --inverse --reference case/MR_T1/image --out back.dcm") == 0


def read_dicom(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def read_dicom_seg(path, grid):
    """The segment numbers of a DICOM SEG on an ITK grid, placed by each frame's own position."""
    seg, numbers = pydicom.dcmread(path), np.zeros(grid.GetSize()[::-1], np.uint8)
    shared = seg.SharedFunctionalGroupsSequence[0]
    np.testing.assert_allclose(shared.PixelMeasuresSequence[0].PixelSpacing, grid.GetSpacing()[1::-1], 1e-5)
    direction = np.reshape(grid.GetDirection(), (3, 3)).T[:2].ravel()
    np.testing.assert_allclose(shared.PlaneOrientationSequence[0].ImageOrientationPatient, direction, atol=1e-5)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        x, y, z = grid.TransformPhysicalPointToIndex(
            list(map(float, frame.PlanePositionSequence[0].ImagePositionPatient))
        )
        assert (x, y) == (0, 0)
        numbers[z][pixels > 0] = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    return numbers


def mean_dice(truth, guess):
    labels = np.unique(truth)[1:]
    return np.mean(
        [2 * np.sum((truth == k) & (guess == k)) / (np.sum(truth == k) + np.sum(guess == k)) for k in labels]
    )


def csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def run_bundle(name, *configs, **options):
    from monai import bundle

    options = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
    bundle.run(name, config_file=[str(ROOT / "configs" / f"{config}.json") for config in configs], **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def served(words, port, **options):
    """A client of a server that this starts on loopback."""
    import httpx

    server = subprocess.Popen(words, **options)
    try:
        fresh = httpx.Limits(max_keepalive_connections=0)  # a server may drop its connection after an error
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=240, trust_env=False, limits=fresh) as client:
            for _ in range(600):
                assert server.poll() is None
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            yield client
    finally:
        server.kill()
        server.wait()


def label_server(folder, studies="studies"):
    """A client of a MONAI Label server, for the scans in a subfolder of `folder`, or on a DICOMweb server."""
    assert main(["init", str(folder)]) == 0
    port = free_port()
    options = (
        f"--app label_app --studies {studies} --host 127.0.0.1 --port {port} --conf labels organ,wall,cavity,small"
    )
    environment = os.environ | {"MONAI_LABEL_DICOMWEB_CACHE_PATH": str(folder / "cache"), "no_proxy": "127.0.0.1"}
    words = [sys.executable, "-m", "monailabel.main", "start_server", *options.split()]
    return served(words, port, cwd=folder, env=environment)


def with_ball(seed):
    """A phantom with a bright ball that lies anywhere near its middle, and the ball as its only label.

    The solver follows the phantom, and leaves two balls apart. A network that has learnt the label need not.
    """
    image, labels = itk_phantom(seed, (16, 24, 24), 6.0)
    centre = np.random.default_rng(seed).uniform((6, 8, 8), (9, 15, 15))
    ball = np.linalg.norm(np.moveaxis(np.indices((16, 24, 24)), 0, -1) - centre, axis=-1) < 4.5
    return with_values(image, array(image) / 2 + 600 * ball), sitk.Cast(with_values(labels, ball * 1), sitk.sitkUInt8)


def make_balls(folder):
    make_folder(folder, ())
    for seed in range(14):
        for kind, image in zip(("images", "labels"), with_ball(seed), strict=True):
            write(image, folder / kind / f"case{seed:02d}.nii.gz")
    return folder
