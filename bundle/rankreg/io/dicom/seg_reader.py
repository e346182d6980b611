"""A DICOM segmentation as layers of label maps."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.io import segments
from rankreg.io.dicom.frames import frames_in, read_dataset
from rankreg.io.dicom.pixels import stored_pixels
from rankreg.io.volume import Segment, Volume, check_size


def read_segmentation(path: Path) -> Volume:
    """A frame is one segment in one slice. Empty ones may be absent, so the grid is fitted to those there are."""
    frames, dataset, stored = frames_in(path) or [], read_dataset(path, pixels=False), stored_pixels(path)
    if any(frame.position is None for frame in frames):
        raise InputError(f"{path}: its frames have no positions")
    first, positions = frames[0], np.array([frame.position for frame in frames])
    heights = positions @ first.normal
    gaps = np.diff(np.unique(heights.round(2)))
    step_mm = gaps.min() if len(gaps) and gaps.min() < 1.5 * first.thickness_mm else first.thickness_mm
    depth = round(np.ptp(heights) / step_mm) + 1
    affine = np.eye(4)
    step_mm = np.ptp(heights) / (depth - 1) if depth > 1 else step_mm
    affine[:3] = np.column_stack([*first.axes, first.normal * step_mm, positions[heights.argmin()]])
    places = (positions - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T
    if abs(places - places.round() * [0, 0, 1]).max() > 0.2:
        raise InputError(f"{path}: its frames lie on no one rectangular grid")
    check_size((*first.shape[::-1], depth), str(path))
    inside = stored.reshape(-1, *first.shape) > int(dataset.get("MaximumFractionalValue") or 1) / 2
    masks = _segment_masks(dataset, inside, places[:, 2].round().astype(int), depth, path)
    layers, found = segments.layered(masks, str(path))
    return Volume(layers, affine, kind="layers", segments=found)


def _segment_masks(
    dataset: Any, inside: np.ndarray, planes: np.ndarray, depth: int, path: Path
) -> Iterator[tuple[Segment, np.ndarray]]:
    try:
        groups, shared = dataset.PerFrameFunctionalGroupsSequence, dataset.SharedFunctionalGroupsSequence[0]
        owners = [each if "SegmentIdentificationSequence" in each else shared for each in groups]
        numbers = np.array([each.SegmentIdentificationSequence[0].ReferencedSegmentNumber for each in owners])
        titles = {int(each.SegmentNumber): str(each.SegmentLabel) for each in dataset.SegmentSequence}
    except (AttributeError, IndexError, TypeError):
        raise InputError(f"{path}: does not say which segment each frame shows") from None
    for number, title in titles.items():
        mask = np.zeros((depth, *inside.shape[1:]), bool)
        mask[planes[numbers == number]] = inside[numbers == number]
        yield Segment(title, 0, number, segments.colour_of(number - 1)), mask
