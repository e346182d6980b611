"""The tasks of the MONAI Label app. Each finished label map in the datastore is an atlas."""

import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.datastore import Datastore, DefaultLabelTag
from monailabel.interfaces.exception import MONAILabelError, MONAILabelException
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy

from rankreg.errors import InputError
from rankreg.geometry.image import Image, LabelMap
from rankreg.integrations.label_store import SegmentationStore
from rankreg.io.digest import stamp
from rankreg.workflows.register.run import register
from rankreg.workflows.segment.run import segment

_EXTENSIONS = (".nii.gz", ".nii", ".nrrd")
_LABEL_TYPES = ("uint8", "uint16")
_SCORED_AT_ONCE, _QUICKLY = 20, {"most_atlases": 5, "fusion": "local", "preset": "fast"}


def _atlases(datastore: Datastore) -> list[tuple[str, str]]:
    if isinstance(datastore, SegmentationStore):
        return datastore.atlases()
    final = DefaultLabelTag.FINAL
    return [
        (datastore.get_image_uri(study), datastore.get_label_uri(datastore.get_label_by_image_id(study, final), final))
        for study in sorted(datastore.get_labeled_images())
    ]


class _Task(InferTask):
    def __init__(self, datastore: Datastore, model: str | None, labels: dict[str, int], kind: str, about: str) -> None:
        super().__init__(kind, labels, 3, about)
        self.datastore, self.model = datastore, model

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The server deletes the file that it is given, so each result is a new one."""
        try:
            result, facts = self.run(request)
        except InputError as error:
            raise MONAILabelException(MONAILabelError.INVALID_INPUT, str(error)) from error
        extension = request.get("result_extension")
        if isinstance(result, LabelMap) and request.get("result_dtype") in _LABEL_TYPES:  # OHIF reads no other
            result = dataclasses.replace(result, dtype=np.dtype(request["result_dtype"]))
        descriptor, path = tempfile.mkstemp(extension if extension in _EXTENSIONS else ".nii.gz")
        os.close(descriptor)  # Windows replaces no open file
        result.save(path)
        return path, facts

    def run(self, request: dict[str, Any]) -> tuple[Image | LabelMap, dict[str, Any]]:
        raise NotImplementedError


class SegmentTask(_Task):
    def __init__(self, datastore: Datastore, model: str | None, labels: dict[str, int]) -> None:
        super().__init__(datastore, model, labels, InferType.SEGMENTATION, "Segment a study from the finished ones")

    def run(self, request: dict[str, Any]) -> tuple[LabelMap, dict[str, Any]]:
        atlases = [pair for pair in _atlases(self.datastore) if not Path(pair[0]).samefile(request["image"])]
        if not atlases:
            raise InputError("no other study has finished labels yet; submit one first")
        result = segment(request["image"], atlases, self.model)
        facts = {"atlases": len(result.votes), "confidence": result.confidence, "volumes": result.volumes}
        return result.labels, facts | {"doubts": result.doubts, "label_names": self.labels}


class RegisterTask(_Task):
    def __init__(self, datastore: Datastore, model: str | None) -> None:
        super().__init__(datastore, model, {}, InferType.OTHERS, 'Align the study named by the "moving" parameter')

    def run(self, request: dict[str, Any]) -> tuple[Image, dict[str, Any]]:
        if request.get("moving") not in self.datastore.list_images():
            raise InputError('the "moving" parameter must be the id of a study in the datastore')
        result = register(request["image"], self.datastore.get_image_uri(request["moving"]), self.model)
        return result.warped, {"correlation": result.correlation, "doubts": result.doubts}


class LeastCertain(Strategy):
    """Offers the unlabelled study that the present atlases segment with the least confidence.

    So that an answer comes soon, each request scores only a few studies: those whose scores are missing or oldest.
    """

    def __init__(self) -> None:
        super().__init__("The study that the atlases are least sure of")
        self.scores: dict[str, tuple[Any, float]] = {}  # the atlases that each was found with, and its value

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any] | None:
        studies, atlases = sorted(datastore.get_unlabeled_images()), _atlases(datastore)
        if not studies or not atlases:
            return {"id": studies[0]} if studies else None
        now = [(labels, stamp(labels)) for _, labels in atlases]
        stale = [study for study in studies if study not in self.scores]
        stale += [study for study, (then, _) in self.scores.items() if then != now and study in studies]
        for study in stale[:_SCORED_AT_ONCE]:
            self.scores.pop(study, None)
            try:
                self.scores[study] = now, segment(datastore.get_image_uri(study), atlases, **_QUICKLY).confidence  # type: ignore[arg-type]
            except InputError:  # a study that cannot be read must not block the others
                self.scores[study] = now, 1.0
        confidence, study = min((self.scores[study][1], study) for study in studies if study in self.scores)
        return {"id": study, "confidence": confidence}
