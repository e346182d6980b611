"""Contours, dose, derived series and registration objects, against closed forms and SimpleITK."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
import rankreg
import SimpleITK as sitk
from matplotlib.path import Path as Polygon
from rankreg import InputError, LabelMap
from support import (
    array,
    carry_real_contours,
    command,
    dicom_item,
    error_mm,
    field_on,
    field_transform,
    grid_like,
    itk_phantom,
    mean_dice,
    needs_shared,
    read_dicom,
    smooth_warp,
    sphere_contours,
    voxel_centres,
    with_values,
    write,
    write_dicom,
    write_dicom_object,
    write_structure_set,
)

GRID = grid_like((50, 44, 24), (2, 2.5, 4), (0.1, -0.1, 0.3))
PHANTOM = itk_phantom(0, (20, 28, 28), 5.0)[0]
TURN = sitk.Euler3DTransform((0, 0, 0), 0.2, 0.1, -0.3, (6, -4, 3))
HEIGHTS = np.arange(-40, 41, 2.5)
BALLS = {"Körper": ((0, 0, 0), 30), "GTV": ((8, 5, 3), 12)}


@pytest.fixture(autouse=True)
def _files(here):
    write_dicom(sitk.Resample(PHANTOM, GRID), Path("fixed"), 1)
    write_dicom(PHANTOM, Path("moving"), 2)
    sitk.WriteTransform(TURN, "turn.tfm")
    structures = {name: sphere_contours(*ball, HEIGHTS) for name, ball in BALLS.items()}
    shell = sphere_contours((0, 0, 0), 25, HEIGHTS) + sphere_contours((0, 0, 0), 15, HEIGHTS)
    write_structure_set("rs.dcm", structures | {"Wall": shell, "Unused": [], "Iso": [[(1, 2, 3)]]}, "2.25.32")


def true_masks():
    points = voxel_centres(GRID) @ np.reshape(TURN.GetMatrix(), (3, 3)).T + TURN.GetTranslation()
    masks = {name: np.linalg.norm(points - centre, axis=-1) < radius for name, (centre, radius) in BALLS.items()}
    return masks | {"Wall": abs(np.linalg.norm(points, axis=-1) - 20) < 5}


def enclosed(drawing):
    """The voxels of GRID within the contours of a structure, each of which must lie in a slice that it names."""
    mask = np.zeros(GRID.GetSize()[::-1], bool)
    pixels = np.indices(mask.shape[1:]).reshape(2, -1).T[:, ::-1]
    for contour in drawing.ContourSequence:
        points = np.reshape(np.array(contour.ContourData, float), (-1, 3))
        indices = np.array([GRID.TransformPhysicalPointToContinuousIndex(point) for point in points])
        plane = int(contour.ContourImageSequence[0].ReferencedSOPInstanceUID.rpartition(".")[2]) - 1
        np.testing.assert_allclose(indices[:, 2], plane, atol=1e-3)
        mask[plane] |= Polygon(indices[:, :2]).contains_points(pixels).reshape(mask.shape[1:])
    return mask


def test_overlapping_structures_keep_their_shapes_holes_names_and_points():
    assert command("apply turn.tfm rs.dcm --reference fixed --out moved.dcm") == 0
    moved = pydicom.dcmread("moved.dcm")
    assert [region.ROIName for region in moved.StructureSetROISequence] == ["Körper", "GTV", "Wall", "Unused", "Iso"]
    assert (moved.StudyInstanceUID, moved.FrameOfReferenceUID) == ("2.25.11", "2.25.31")
    assert moved.ROIContourSequence[1].ROIDisplayColor == [255, 2, 0]
    for drawing, truth in zip(moved.ROIContourSequence, true_masks().values(), strict=False):
        assert mean_dice(truth, enclosed(drawing)) > 0.97
    point = moved.ROIContourSequence[4].ContourSequence[0].ContourData
    np.testing.assert_allclose(np.array(point, float), TURN.GetInverse().TransformPoint((1, 2, 3)), atol=1e-3)


def test_structures_become_slicer_layers_which_can_be_moved_again():
    assert command("apply turn.tfm rs.dcm --reference fixed --out moved.seg.nrrd") == 0
    sitk.WriteTransform(sitk.TranslationTransform(3), "still.tfm")
    assert command("apply still.tfm moved.seg.nrrd --reference fixed --out again.seg.nrrd") == 0
    layers = sitk.ReadImage("again.seg.nrrd")
    for index, (name, truth) in enumerate(true_masks().items()):
        layer, value = (int(layers.GetMetaData(f"Segment{index}_{key}")) for key in ("Layer", "LabelValue"))
        assert layers.GetMetaData(f"Segment{index}_Name") == name
        assert mean_dice(truth, array(layers)[..., layer] == value) > 0.97


def test_one_structure_is_a_label_map_for_any_command():
    with pytest.raises(InputError, match="'Körper' and 'GTV' overlap; choose one"):
        LabelMap.read("rs.dcm")
    labels = LabelMap.read("rs.dcm@2")
    assert labels.names == {2: "GTV"}
    assert np.count_nonzero(labels.array) * labels.grid.spacing_mm.prod() == pytest.approx(4.189 * 12**3, rel=0.02)


@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
def test_a_structure_set_that_was_cut_short_is_refused(share):
    content = Path("rs.dcm").read_bytes()
    Path("rs.dcm").write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match="rs.dcm"):
        rankreg.apply("turn.tfm", "rs.dcm", reference="fixed")


def test_a_gap_between_two_parts_stays_empty_and_thick_slices_do_not():
    heights = [-30, -28, -26, -24, 0, 2, 4, 6, 11, 16, 21]
    square = np.array([(-9, -9, 0), (9, -9, 0), (9, 9, 0), (-9, 9, 0)])
    write_structure_set("parts.dcm", {"a": [square + (0, 0, z) for z in heights]})
    sitk.WriteTransform(sitk.TranslationTransform(3), "still.tfm")
    column = grid_like((2, 2, 140), (1, 1, 0.5))
    z = voxel_centres(column)[:, 0, 0, 2]
    found = rankreg.apply("still.tfm", "parts.dcm", reference=column).mask("a")[:, 0, 0]
    np.testing.assert_array_equal(found, (abs(z + 27) < 4) | ((z > -1) & (z < 23.5)))


def test_a_label_map_becomes_contours_that_enclose_its_voxels():
    labels = 7 * true_masks()["Wall"] + 200 * (true_masks()["GTV"] & ~true_masks()["Wall"])
    write(with_values(GRID, labels.astype(np.uint8)), "labels.nii")
    sitk.WriteTransform(sitk.TranslationTransform(3), "still.tfm")
    assert command("apply still.tfm labels.nii --reference fixed --dicom rtstruct --out labels.dcm") == 0
    for drawing in pydicom.dcmread("labels.dcm").ROIContourSequence:
        assert np.mean(enclosed(drawing) != (labels == drawing.ReferencedROINumber)) < 2e-4  # the slit has no width


@pytest.mark.parametrize("first_offset", [0, -50])
def test_a_dose_keeps_its_grays_and_its_plan(first_offset):
    z, y, x = np.indices((21, 40, 40)) * np.reshape([5, 3, 3], (3, 1, 1, 1)) - np.reshape([50, 60, 60], (3, 1, 1, 1))
    write_dicom_object(
        "dose.dcm",
        pydicom.uid.RTDoseStorage,
        (30000 + 100 * x + 50 * y - 200 * z).astype("<u2"),
        Modality="RTDOSE",
        ImagePositionPatient=[-60, -60, -50],
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        PixelSpacing=[3, 3],
        GridFrameOffsetVector=(first_offset + 5 * np.arange(21)).tolist(),
        DoseGridScaling=0.001,
        DoseUnits="GY",
        ReferencedRTPlanSequence=[dicom_item(ReferencedSOPInstanceUID="2.25.5")],
        DVHSequence=[dicom_item()],
    )
    assert command("apply turn.tfm dose.dcm --reference fixed --out moved.dcm") == 0
    moved = pydicom.dcmread("moved.dcm")
    points = voxel_centres(GRID) @ np.reshape(TURN.GetMatrix(), (3, 3)).T + TURN.GetTranslation()
    inside = (abs(points) < 49).all(-1)
    grays = moved.pixel_array * float(moved.DoseGridScaling)
    np.testing.assert_allclose(grays[inside], (30 + points @ [0.1, 0.05, -0.2])[inside], atol=1e-3)
    assert not grays[(abs(points) > 62).any(-1)].any()
    assert sitk.ReadImage("moved.dcm").IsSameImageGeometryAs(GRID, 1e-3, 1e-4)
    assert (moved.DoseUnits, moved.ReferencedRTPlanSequence[0].ReferencedSOPInstanceUID) == ("GY", "2.25.5")
    assert "DVHSequence" not in moved


@pytest.mark.parametrize("modality", ["CT", "MR", "PT"])
def test_a_registered_series_has_the_true_values_and_no_stale_tag(modality):
    stale = ["RealWorldValueMappingSequence", "IconImageSequence", "ReferencedImageSequence", "VOILUTSequence"]
    slope = 0.37 if modality == "PT" else 1
    for file in Path("moving").iterdir():
        tags = pydicom.dcmread(file)
        tags.update(dicom_item(**{name: [dicom_item()] for name in stale}, ImageIndex=77, NumberOfSlices=99))
        tags.Modality, tags.RescaleSlope, tags.RescaleIntercept, tags.SliceLocation = modality, slope, 0, 5
        tags.add_new(0x60000010, "US", 28)  # an overlay's rows
        tags.save_as(file)
    assert command("apply turn.tfm moving --reference fixed --dicom series --out registered") == 0
    truth = sitk.Resample(sitk.Cast(sitk.Cast(PHANTOM, sitk.sitkInt16), sitk.sitkFloat32) * slope, GRID, TURN)
    assert read_dicom("registered").IsSameImageGeometryAs(GRID, 1e-3, 1e-4)
    np.testing.assert_allclose(array(read_dicom("registered")), array(truth), atol=0.02 if modality == "PT" else 0.51)
    tags = pydicom.dcmread("registered/0003.dcm")
    assert not [name for name in (*stale, "SliceLocation", 0x60000010) if name in tags]
    assert (tags.get("ImageIndex"), tags.get("NumberOfSlices")) == ((3, 24) if modality == "PT" else (None, None))
    assert (tags.StudyInstanceUID, tags.FrameOfReferenceUID) == ("2.25.12", "2.25.31")


def test_a_spatial_registration_takes_moving_points_to_the_fixed_frame(capsys):
    assert command("apply turn.tfm --compose --reference fixed --scan moving --out reg.dcm") == 0
    registration = pydicom.dcmread("reg.dcm")
    moving = registration.RegistrationSequence[1]
    [step] = moving.MatrixRegistrationSequence[0].MatrixSequence
    matrix = np.reshape(np.array(step.FrameOfReferenceTransformationMatrix, float), (4, 4))
    np.testing.assert_allclose(matrix @ [*TURN.TransformPoint((1, 2, 3)), 1], (1, 2, 3, 1), atol=1e-6)
    assert (registration.FrameOfReferenceUID, moving.FrameOfReferenceUID) == ("2.25.31", "2.25.32")
    assert step.FrameOfReferenceTransformationMatrixType == "RIGID"
    assert mean_dice(true_masks()["GTV"], rankreg.apply("reg.dcm", "rs.dcm", reference="fixed").mask("GTV")) > 0.97
    assert command("apply reg.dcm fixed --reference moving --out wrong.nii") == 2
    assert command("apply reg.dcm rs.dcm --inverse --reference moving --out wrong.nii") == 2
    assert capsys.readouterr().err.count("--inverse") == 2
    assert command("apply reg.dcm fixed --inverse --reference moving --out right.nii") == 0


def test_a_deformable_registration_is_read_by_the_standards_equation():
    warp = smooth_warp(GRID, 0, 4)
    write(field_on(GRID, warp), "field.nii")
    assert command("apply field.nii --compose --reference fixed --scan moving --out reg.dcm") == 0
    registration = pydicom.dcmread("reg.dcm")
    [side] = registration.DeformableRegistrationSequence
    vectors = np.frombuffer(side.DeformableRegistrationGridSequence[0].VectorGridData, "<f4").reshape(24, 44, 50, 3)
    np.testing.assert_allclose(vectors, array(field_on(GRID, warp)), atol=1e-3)
    before, after = np.eye(4), np.eye(4)
    before[:3, :3], after[:3, :3], after[:3, 3] = np.reshape(TURN.GetMatrix(), (3, 3)), 1.1 * np.eye(3), (5, 6, 7)
    for name, matrix in (("Pre", before), ("Post", after)):
        step = dicom_item(FrameOfReferenceTransformationMatrix=matrix.round(9).ravel().tolist())
        setattr(side, f"{name}DeformationMatrixRegistrationSequence", [step])
    registration.save_as("reg.dcm")
    assert command("apply reg.dcm --compose --out back.nii") == 0
    points = voxel_centres(GRID)
    truth = 1.1 * (points @ before[:3, :3].T + vectors) + (5, 6, 7) - points
    truth = sitk.GetImageFromArray(truth, isVector=True)
    truth.CopyInformation(GRID)
    assert error_mm(field_transform("back.nii"), sitk.DisplacementFieldTransform(truth), GRID + 1) < 1e-3


def test_a_segmentation_is_read_back_and_names_its_true_algorithm():
    labels = itk_phantom(0, (20, 28, 28), 5.0)[1]
    write(labels, "labels.nii")
    assert command("apply turn.tfm labels.nii --reference fixed --out seg.dcm") == 0
    sitk.WriteTransform(sitk.TranslationTransform(3), "still.tfm")
    read = rankreg.apply("still.tfm", "seg.dcm", reference="fixed")
    assert np.mean(read.array != array(sitk.Resample(labels, GRID, TURN, sitk.sitkNearestNeighbor))) < 1e-4
    assert read.names[2] == "Label 2"
    [algorithm] = pydicom.dcmread("seg.dcm").SegmentSequence[0].SegmentationAlgorithmIdentificationSequence
    [family], truth = algorithm.AlgorithmFamilyCodeSequence, pydicom.sr.codedict.codes.cid7162.DeformableModels
    assert (family.CodeValue, family.CodeMeaning) == (truth.value, truth.meaning)


@needs_shared
def test_real_contours_go_from_mr_to_ct_and_back():
    carry_real_contours()
    sitk.WriteTransform(sitk.TranslationTransform(3), "still.tfm")
    for found, scan, least in (("on_ct.dcm", "CT", 0.85), ("back.dcm", "MR_T1", 0.97)):
        sets = [
            rankreg.apply("still.tfm", each, reference=f"case/{scan}/image") for each in (f"case/{scan}/mask", found)
        ]
        assert mean_dice(sets[0].mask(sets[0].names[0]), sets[1].mask("GTV_Mass_MR_T1")) > least
