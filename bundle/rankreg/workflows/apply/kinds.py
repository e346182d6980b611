"""What the input of `apply` is: an image, a label map, a picture, or a series."""

import dataclasses
import logging
from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.stack import Stack
from rankreg.io.files import names_dicom
from rankreg.io.label_values import looks_like_labels
from rankreg.io.paths import PICTURE_SUFFIXES, has_suffix, name_of
from rankreg.io.volume import Volume, tensors_refused
from rankreg.workflows.apply.resample import Resampling

_log = logging.getLogger("rankreg")


def as_what_it_is(volume: Volume, source: Any, resampling: Resampling) -> tuple[Image | LabelMap | Stack, Resampling]:
    """The input as what it is, and the resampling that suits it."""
    name = name_of(source, "input")
    is_labels = resampling.labels or bool(volume.names) or volume.kind == "layers"
    if not is_labels and _may_be_labels(volume, source, resampling) and all(map(looks_like_labels, volume.array)):
        if resampling.interpolation is None:
            _log.warning(f"{name}: looks like a label map, so it is not blended; --interpolation linear would blend it")
        if volume.array.min() < 0 or resampling.fill not in (None, 0):  # which no `LabelMap` holds
            resampling = dataclasses.replace(resampling, interpolation="nearest")
        else:
            is_labels = True
    if is_labels and volume.kind in ("scalar", "colour"):
        return LabelMap.of(volume, name), resampling
    is_picture = volume.kind == "colour" or has_suffix(name, PICTURE_SUFFIXES)
    if is_picture and resampling.dtype is None:  # it stays one
        resampling = dataclasses.replace(resampling, dtype=volume.array.dtype)
    if volume.kind == "series":
        _check_no_directions(volume, name)
    return Image.of(volume, name) if volume.kind == "scalar" else Stack.of(volume, name, is_labels), resampling


def _may_be_labels(volume: Volume, source: Any, resampling: Resampling) -> bool:
    is_plain = volume.kind in ("scalar", "series") and not names_dicom(source)
    return is_plain and resampling.interpolation in (None, "nearest")


def _check_no_directions(series: Volume, name: str) -> None:
    """FSL and MRtrix store vectors and tensors as plain series, along axes that the file does not name."""
    frames = series.array
    if len(frames) == 6 and frames.dtype.kind == "f":
        positive = [(frame < 0).sum() < 0.05 * np.count_nonzero(frame) for frame in frames]
        if sum(positive) == 3:  # the diagonal
            raise tensors_refused(name)
    if len(frames) == 3 and frames.min() < 0:
        lengths = np.linalg.norm(frames, axis=0)
        if np.allclose(lengths[lengths > 0], 1, atol=1e-2):
            raise InputError(f"{name}: holds directions along unnamed axes; save them as ITK vectors, to be turned")
