"""A DICOMweb server as the datastore of the MONAI Label app. Each series' newest segmentation is its label map.

MONAI Label's own store finds a label only by the segmentation's UID, lists labels once in two hours, and fetches a
converter from the internet.
"""

import dataclasses
import hashlib
import re
import tempfile
from pathlib import Path
from typing import Any

import pydicom
from dicomweb_client.session_utils import create_session_from_user_pass
from monailabel.config import settings
from monailabel.datastore.dicom import DICOMwebClientX, DICOMWebDatastore
from monailabel.datastore.local import LocalDatastore
from monailabel.datastore.utils.convert import binary_to_image, nifti_to_dicom_seg
from monailabel.interfaces.datastore import DefaultLabelTag

from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform
from rankreg.io.dicom.frames import save_dataset
from rankreg.io.files import read_volume


class SegmentationStore(DICOMWebDatastore):
    def __init__(self, url: str, labels: dict[str, int]) -> None:
        """`labels` gives each structure's id by its name, as segments are numbered afresh in each file."""
        account = settings.MONAI_LABEL_DICOMWEB_USERNAME, settings.MONAI_LABEL_DICOMWEB_PASSWORD
        client = DICOMwebClientX(
            url,
            create_session_from_user_pass(*account) if all(account) else None,
            qido_url_prefix=settings.MONAI_LABEL_QIDO_PREFIX,
            wado_url_prefix=settings.MONAI_LABEL_WADO_PREFIX,
            stow_url_prefix=settings.MONAI_LABEL_STOW_PREFIX,
        )
        self.labels = labels
        self._headers: dict[str, Any] = {}  # of the segmentations, by series; they never change
        cache = settings.MONAI_LABEL_DICOMWEB_CACHE_PATH.strip() or None
        super().__init__(client, settings.MONAI_LABEL_DICOMWEB_SEARCH_FILTER, cache)

    def list_images(self) -> list[str]:
        return [series.SeriesInstanceUID for series in self._search(self._search_filter)]

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return sorted(self._newest_segmentations().keys() & set(self.list_images()))

    def atlases(self) -> list[tuple[str, str]]:
        """The image and the label map of each labelled series, as files in the cache."""
        newest, images = self._newest_segmentations(), set(self.list_images())
        return [(self.get_image_uri(each), self._label_map(newest[each])) for each in sorted(newest.keys() & images)]

    def save_label(
        self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any], label_id: str = ""
    ) -> str:
        if label_tag != DefaultLabelTag.FINAL:
            return super().save_label(image_id, label_filename, label_tag, label_info)
        image = self.get_image_uri(image_id)
        is_raw = label_filename.endswith(".bin")  # OHIF sends bare voxels
        labels = LabelMap.read(binary_to_image(image, label_filename) if is_raw else label_filename)
        if is_raw:
            Path(labels.name).unlink()
        names = {label: name for name, label in self.labels.items()}
        segments = [{"name": names.get(label, f"Label {label}")} for label in labels.ids[1:].tolist()]
        with tempfile.TemporaryDirectory() as scratch:
            file = str(Path(scratch, "labels.nii.gz"))
            Transform.linear(Image.read(image).grid, labels.grid).warp(labels).save(file)
            series = Path(self._datastore.image_path(), image_id)
            segmentation = Path(nifti_to_dicom_seg(series, file, segments, use_itk=False))
            self._client.store_instances([pydicom.dcmread(segmentation)])
            segmentation.unlink()
            return LocalDatastore.save_label(self, image_id, file, label_tag, label_info)

    def _search(self, filters: dict[str, Any]) -> list[Any]:
        return [pydicom.Dataset.from_json(each) for each in self._client.search_for_series(search_filters=filters)]

    def _newest_segmentations(self) -> dict[str, Any]:
        """By the series that they label."""
        headers = []
        for series in self._search({"Modality": "SEG"}):
            if series.SeriesInstanceUID not in self._headers:
                found = self._client.retrieve_series_metadata(series.StudyInstanceUID, series.SeriesInstanceUID)
                self._headers[series.SeriesInstanceUID] = pydicom.Dataset.from_json(found[0], lambda *_: b"")
            headers.append(self._headers[series.SeriesInstanceUID])
        headers.sort(key=lambda header: f"{header.get('ContentDate')} {header.get('ContentTime')}")
        referring = [header for header in headers if header.get("ReferencedSeriesSequence")]
        return {header.ReferencedSeriesSequence[0].SeriesInstanceUID: header for header in referring}

    def _label_map(self, header: Any) -> str:
        """A segmentation with the app's ids, on its own grid."""
        key = hashlib.sha256(repr([header.SOPInstanceUID, self.labels]).encode()).hexdigest()
        path = Path(self._datastore.base_path, ".atlases", f"{key}.nii.gz")
        if path.exists():
            return str(path)
        with tempfile.TemporaryDirectory() as scratch:
            uids = header.StudyInstanceUID, header.SeriesInstanceUID, header.SOPInstanceUID
            save_dataset(self._client.retrieve_instance(*uids), Path(scratch, "labels.dcm"))
            volume = read_volume(Path(scratch, "labels.dcm"))
        renumbered, ids = volume.array.copy(), {name.casefold(): label for name, label in self.labels.items()}
        for number, title in volume.names.items():
            default = re.fullmatch(r"Label (\d+)", title)
            renumbered[volume.array == number] = ids.get(title.casefold(), int(default[1]) if default else number)
        LabelMap.of(dataclasses.replace(volume, array=renumbered, names={}), str(path)).save(path)
        return str(path)
