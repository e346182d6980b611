"""Named structures that may overlap, as a 3D Slicer `.seg.nrrd` file holds them: in layers of label maps."""

import colorsys
import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from rankreg.errors import InputError
from rankreg.io.volume import Segment, Volume, Wanted, check_size


def colour_of(index: int) -> tuple[float, float, float]:
    """Bright colours, each far in hue from the last."""
    return colorsys.hsv_to_rgb((0.14 + 0.382 * index) % 1, 0.75, 1)


def read(layers: Volume, header: Mapping[str, str], name: str, wanted: Wanted) -> Volume:
    segments: list[Segment] = []
    while f"{(prefix := f'Segment{len(segments)}_')}ID" in header:
        layer = int(header.get(f"{prefix}Layer", len(segments) if len(layers.array) > 1 else 0))
        if not 0 <= layer < len(layers.array):
            raise InputError(f"{name}: a segment lies in layer {layer}, which the file lacks")
        title = header.get(f"{prefix}Name", header[f"{prefix}ID"])
        colour = tuple(map(float, header.get(f"{prefix}Color", "").split())) or colour_of(len(segments))
        segments.append(Segment(title, layer, int(header.get(f"{prefix}LabelValue", 1)), colour))
    return merged_if_wanted(dataclasses.replace(layers, kind="layers", segments=tuple(segments)), name, wanted)


def layered(masks: Iterable[tuple[Segment, np.ndarray]], name: str) -> tuple[np.ndarray, tuple[Segment, ...]]:
    """The layers, and the segments with their places in them. Each goes into the first layer that has room for it."""
    layers: list[np.ndarray] = []
    placed = []
    for segment, mask in masks:
        index = next((index for index, layer in enumerate(layers) if not layer[mask].any()), len(layers))
        if index == len(layers):
            check_size(mask.shape[::-1], name, index + 1)
            layers.append(np.zeros(mask.shape, np.uint16))
        layers[index][mask] = segment.value
        placed.append(segment._replace(layer=index))
    return np.stack(layers).astype(np.min_scalar_type(max(each.value for each in placed))), tuple(placed)


def merged_if_wanted(layers: Volume, name: str, wanted: Wanted) -> Volume:
    """One label map; or the layers themselves, if segments overlap and the caller takes anything."""
    overlaps = len(layers.array) > 1 and np.count_nonzero(layers.array, axis=0).max() > 1
    return layers if overlaps and wanted == "anything" else merged(layers, name)


def merged(layers: Volume, name: str) -> Volume:
    """One label map. If layers reuse a label value, the segments are numbered from 1, in the file's order."""
    values = [segment.value for segment in layers.segments]
    ids = values if len(set(values)) == len(values) else range(1, len(values) + 1)
    names = {label: segment.name for label, segment in zip(ids, layers.segments, strict=True)}
    labels = layers.array[0]
    if len(layers.array) > 1:
        labels = np.zeros(labels.shape, np.int32)
        for label, segment in zip(ids, layers.segments, strict=True):
            inside = layers.array[segment.layer] == segment.value
            if earlier := labels[inside].max(initial=0):
                both = f"'{names[earlier]}' and '{segment.name}'"
                raise InputError(f"{name}: the segments {both} overlap; a voxel needs one label")
            labels[inside] = label
    return dataclasses.replace(layers, array=labels[None], names=names, kind="scalar", segments=())


def header_of(volume: Volume) -> dict[str, str]:
    extent = " ".join(f"0 {side - 1}" for side in volume.array.shape[:0:-1])
    header = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_SourceRepresentation": "Binary labelmap",
    }
    named = [Segment(title, 0, label, colour_of(index)) for index, (label, title) in enumerate(volume.names.items())]
    for index, segment in enumerate(volume.segments or named):
        fields = {
            "ID": f"Segment_{segment.value}",
            "Name": " ".join(segment.name.split()),
            "LabelValue": segment.value,
            "Layer": segment.layer,
            "Color": " ".join(f"{part:.3f}" for part in segment.colour),
            "Extent": extent,
        }
        header |= {f"Segment{index}_{key}": str(value) for key, value in fields.items()}
    return header
