"""The segments of a 3D Slicer `.seg.nrrd` file: their names, and the layers that they may be stored in."""

import colorsys
import dataclasses
from collections.abc import Mapping

import numpy as np

from rankreg.errors import InputError
from rankreg.io.volume import Volume


def colour_of(index: int) -> tuple[float, float, float]:
    """Bright colours, each far in hue from the last."""
    return colorsys.hsv_to_rgb((0.14 + 0.382 * index) % 1, 0.75, 1)


def merged(layers: Volume, header: Mapping[str, str], name: str) -> Volume:
    """One label map. If layers reuse a label value, the segments are numbered from 1, in the file's order."""
    segments: list[tuple[str, int, int]] = []
    while f"{(prefix := f'Segment{len(segments)}_')}ID" in header:
        layer = int(header.get(f"{prefix}Layer", len(segments) if len(layers.array) > 1 else 0))
        if not 0 <= layer < len(layers.array):
            raise InputError(f"{name}: a segment lies in layer {layer}, which the file lacks")
        title = header.get(f"{prefix}Name", header[f"{prefix}ID"])
        segments.append((title, layer, int(header.get(f"{prefix}LabelValue", 1))))
    values = [value for *_, value in segments]
    ids = values if len(set(values)) == len(values) else range(1, len(values) + 1)
    names = {label: title for label, (title, *_) in zip(ids, segments, strict=True)}
    if len(layers.array) == 1:
        return dataclasses.replace(layers, names=names)
    labels = np.zeros(layers.array.shape[1:], np.int32)
    for label, (title, layer, value) in zip(ids, segments, strict=True):
        inside = layers.array[layer] == value
        if earlier := labels[inside].max(initial=0):
            raise InputError(f"{name}: the segments '{names[earlier]}' and '{title}' overlap; a voxel needs one label")
        labels[inside] = label
    return dataclasses.replace(layers, array=labels[None], names=names)


def header_of(volume: Volume) -> dict[str, str]:
    extent = " ".join(f"0 {side - 1}" for side in volume.array.shape[:0:-1])
    header = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_SourceRepresentation": "Binary labelmap",
    }
    for index, (label, title) in enumerate(volume.names.items()):
        colour = " ".join(f"{part:.3f}" for part in colour_of(index))
        fields = {
            "ID": f"Segment_{label}",
            "Name": " ".join(title.split()),
            "LabelValue": label,
            "Layer": 0,
            "Color": colour,
            "Extent": extent,
        }
        header |= {f"Segment{index}_{key}": str(value) for key, value in fields.items()}
    return header
