"""The numbers that a DICOM file stores."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from rankreg.errors import InputError
from rankreg.io.dicom.frames import read_dataset, save_dataset

_PIXEL_TAGS = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PixelRepresentation"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelData"),
)


def stored_pixels(path: Path) -> np.ndarray:
    """The whole numbers in a file, before any scaling."""
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = read_dataset(path)
            if dataset.get("SamplesPerPixel", 1) == 1:
                is_compressed = dataset.file_meta.TransferSyntaxUID.is_compressed
                return _decompressed(dataset) if is_compressed else dataset.pixel_array
    except Exception as error:  # pydicom raises a dozen kinds on damaged files
        raise InputError(f"{path}: its pixels are cut short or damaged ({type(error).__name__})") from None
    raise InputError(f"{path}: a colour DICOM picture, where a scan is needed")


def _decompressed(dataset: Any) -> np.ndarray:
    """By ITK, which has every codec. It is shown the pixels alone, so that it can neither scale nor invert them."""
    import SimpleITK as sitk

    bare: Any = pydicom.Dataset({dataset[name].tag: dataset[name] for name in _PIXEL_TAGS if name in dataset})
    bare.SOPClassUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID, bare.PhotometricInterpretation = "2.25.1", "MONOCHROME2"
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    with tempfile.TemporaryDirectory() as scratch:
        save_dataset(bare, Path(scratch, "pixels.dcm"))
        return sitk.GetArrayFromImage(sitk.ReadImage(str(Path(scratch, "pixels.dcm")), imageIO="GDCMImageIO"))
