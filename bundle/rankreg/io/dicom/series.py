"""Which frames of a folder make the scan that was asked for.

A scan is one contrast of one series, and may have several volumes in time. PATH@3 is series 3. Where two scans share
that number they are @3a and @3b, and @3.2 is the second volume.
"""

import collections
import re
import string
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rankreg.errors import InputError
from rankreg.io.dicom.frames import Frame, frames_in
from rankreg.io.paths import files_under
from rankreg.io.volume import Wanted

_MOST_IN_A_LOCALISER = 3
_SAME_PLACE = 0.05  # of a pixel
_NOT_SCANS = ("SEG", "RTDOSE", "RTIMAGE")


def chosen_volumes(path: Path, choice: str | None, wanted: Wanted) -> list[list[Frame]]:
    """The volumes of the chosen scan, in order of time, each with its frames in order of position."""
    scan_choice, _, volume_choice = (choice or "").partition(".")
    scans = _scans(_frames_under(path))
    label = _chosen_label(scans, scan_choice, path)
    if scans[label][0].modality == "MOSAIC":
        raise InputError(f"{path}: a Siemens mosaic, with many slices in one picture; convert it to NIfTI first")
    volumes = _volumes(scans[label], path)
    among = f"{len(volumes)} volumes that share a position (time points or phases)"
    if volume_choice and not 1 <= int(volume_choice) <= len(volumes):
        raise InputError(f"{path}: has no volume {volume_choice}; its series has {len(volumes)}")
    if volume_choice:
        return [volumes[int(volume_choice) - 1]]
    if len(volumes) > 1 and wanted != "anything":
        choices = f"{path}@{label}.1 to @{label}.{len(volumes)}"
        raise InputError(f"{path}: holds {among}, where one volume is needed; choose from {choices}")
    return volumes


def _frames_under(path: Path) -> list[Frame]:
    """Subfolders count only if the folder has no images of its own. Copies count once."""
    paths = files_under(path)
    found = {file: frames_in(file) for file in paths if path in (file, file.parent)}
    if not any(frames and frames[0].modality not in _NOT_SCANS for frames in found.values()):
        found |= {file: frames_in(file) for file in paths if file not in found}
    _check_no_slice_is_lost([file for file in found if found[file]], [file for file in found if found[file] is None])
    frames = [frame for each in found.values() for frame in each or ()]
    frames = list({(f.series, f.instance, f.index, str(f.position), f.order, f.contrast): f for f in frames}.values())
    scans = [frame for frame in frames if frame.modality not in _NOT_SCANS]
    doses = [frame for frame in frames if frame.modality == "RTDOSE"]
    if not scans and not doses:
        held = f"a DICOM {frames[0].modality} object" if frames else "no DICOM image"
        raise InputError(f"{path}: holds {held}, where a scan is needed")
    return scans or doses


def _check_no_slice_is_lost(slices: Sequence[Path], others: Sequence[Path]) -> None:
    """A slice that was emptied or overwritten is known only by its name."""

    def pattern(path: Path) -> tuple[Path, str]:
        return path.parent, re.sub(r"[0-9a-f.]*\d[0-9a-f]*", "#", path.name)

    patterns, bare = set(map(pattern, slices)), {file.parent for file in slices if not file.suffix}
    for file in others:
        is_empty = not file.stat().st_size
        if pattern(file) in patterns or (is_empty and not file.suffix and file.parent in bare):
            raise InputError(f"{file}: lies among DICOM slices, and is {'empty' if is_empty else 'damaged'}")


def _scans(frames: Sequence[Frame]) -> dict[str, list[Frame]]:
    """By the label that chooses each."""
    scans: list[list[Frame]] = []
    for series in _grouped(frames, lambda frame: frame.instance if frame.modality == "RTDOSE" else frame.series):
        series = _without_localiser(series)
        repeats = len(_by_position(series)) < len(series)
        for scan in _grouped(series, lambda frame: frame.contrast) if repeats else [series]:
            is_ragged = len(set(map(len, _by_position(scan)))) > 1  # as where two acquisitions overlap
            scans += _grouped(scan, lambda frame: frame.acquisition) if is_ragged else [scan]
    if all(scan[0].number == "0" for scan in scans):  # anonymisers remove the numbers
        return {str(number): scan for number, scan in enumerate(scans, 1)}
    labelled = {}
    for sharing in _grouped(scans, lambda scan: int(scan[0].number)):
        for index, scan in enumerate(sharing):
            letters = "z" * (index // 26) + string.ascii_lowercase[index % 26]
            labelled[scan[0].number + (letters if len(sharing) > 1 else "")] = scan
    return labelled


def _chosen_label(scans: dict[str, list[Frame]], choice: str, path: Path) -> str:
    if choice:
        labels = [label for label in scans if label == choice]
    else:
        labels = [label for label, scan in scans.items() if len(scan) > _MOST_IN_A_LOCALISER] or list(scans)
    if len(labels) == 1:
        return labels[0]
    entries = []
    for label, scan in scans.items():
        contrast = f", {scan[0].contrast}" if scan[0].contrast else ""
        entries.append(f"@{label}: {len(scan)} {scan[0].modality} slices from {scan[0].path.name}{contrast}")
    raise InputError(f"{path}: holds {len(scans)} DICOM series ({'; '.join(entries)}); add one's number, as {path}@N")


def _volumes(scan: Sequence[Frame], path: Path) -> list[list[Frame]]:
    places = [sorted(frames, key=lambda frame: frame.order) for frames in _by_position(scan)]
    counts = sorted(set(map(len, places)))
    if len(counts) > 1:
        raise InputError(f"{path}: {counts[-1]} slices share a position, and {counts[0]} another; is one missing?")
    return [list(volume) for volume in zip(*places, strict=True)]


def _without_localiser(series: list[Frame]) -> list[Frame]:
    """A localiser may be filed in the series that was planned on it."""
    normal = np.array(collections.Counter(tuple(frame.normal.round(2)) for frame in series).most_common(1)[0][0])
    stack = [frame for frame in series if np.linalg.norm(frame.normal - normal) < 0.08]
    return stack if len(series) - len(stack) <= _MOST_IN_A_LOCALISER < len(stack) else series


def _by_position(frames: Sequence[Frame]) -> list[list[Frame]]:
    """The frames at each height along the normal. Those with no position are at one."""
    normal, tolerance_mm = frames[0].normal, _SAME_PLACE * np.linalg.norm(frames[0].axes, axis=1).min()
    heights = np.array([0.0 if frame.position is None else frame.position @ normal for frame in frames])
    order = np.argsort(heights, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(heights[order]) > tolerance_mm) + 1)
    return [[frames[index] for index in run] for run in runs]


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [groups[name] for name in sorted(groups)]
