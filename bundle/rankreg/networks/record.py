"""What a checkpoint knows of its training, so that it can step aside where it would do harm."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan

_THUMBNAIL = 6  # voxels along each axis: the layout, and nothing that would show a person
_SIZE_MARGIN = 1.3  # a scan may be larger or smaller than all training scans by this factor
_MARGINS = {"noise": 0.04, "brightness": 0.1, "blank parts": 0.3, "layout": 0.2}
_SIDES = ("length", "height", "width")

Range = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Anatomy:
    """What the scans of one training folder are like. `ranges` holds the bounds of each trait that is known."""

    ranges: dict[str, Range]
    layout: Sequence[float] = ()  # their mean thumbnail

    @classmethod
    def of(cls, scans: Iterable[Scan]) -> "Anatomy":
        traits, thumbnails = zip(*((_traits(scan), _thumbnail(scan)) for scan in scans), strict=True)
        layout = _standardised(np.mean(thumbnails, 0)).round(4).tolist()
        for each, thumbnail in zip(traits, thumbnails, strict=True):
            each["layout"] = float(thumbnail @ layout)
        margins = dict.fromkeys(_SIDES, math.log(_SIZE_MARGIN)) | _MARGINS
        ranges = {}
        for name in traits[0]:
            values = [each[name] for each in traits]
            margin = margins[name] + (max(values) - min(values)) / len(values) ** 0.5  # few scans show little
            ranges[name] = min(values) - margin, max(values) + margin
        return cls(ranges, layout)

    @classmethod
    def of_size(cls, extent_mm: np.ndarray, factor: float) -> "Anatomy":
        """Scans of which only the size is known, to within a factor."""
        sizes = zip(_SIDES, extent_mm.tolist(), strict=True)
        return cls({name: (math.log(mm / factor), math.log(mm * factor)) for name, mm in sizes})

    def differences(self, scan: Scan) -> list[str]:
        """The traits in which a scan is unlike these."""
        traits = _traits(scan)
        if self.layout:
            traits["layout"] = float(_thumbnail(scan) @ self.layout)
        unlike = [name for name, (low, high) in self.ranges.items() if not low <= traits.get(name, math.nan) <= high]
        return list(dict.fromkeys("size" if name in _SIDES else name for name in unlike))


@dataclasses.dataclass(frozen=True)
class TrainingRecord:
    """By default it knows nothing, and objects to nothing."""

    anatomies: Sequence[Anatomy] = ()
    metric: str = "Dice"
    without_model: float | None = None  # the validation score
    with_model: float | None = None
    finished: bool = True
    smooth_pairs: bool = True  # some of its pairs differed as little as one patient's scans do

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "TrainingRecord":
        anatomies = [Anatomy(**anatomy) for anatomy in data["anatomies"]]
        return dataclasses.replace(cls(**data), anatomies=anatomies)

    @property
    def learnt_nothing(self) -> bool:
        return self.with_model is not None and self.without_model is not None and self.with_model <= self.without_model

    def differences(self, scan: Scan) -> list[str]:
        """How a scan differs from the training scans that it is most like; empty if it could be one of them."""
        return min((anatomy.differences(scan) for anatomy in self.anatomies), key=len, default=[])


def _traits(scan: Scan) -> dict[str, float]:
    grid = scan.source.reoriented()
    sizes = zip(_SIDES, grid.extent_mm.tolist(), grid.spans, strict=True)
    traits = {name: math.log(mm) for name, mm, spans in sizes if spans}
    blank = 0.0 if scan.blank is None else float(scan.blank.mean())  # as of a stripped skull
    return traits | {"noise": scan.noise, "brightness": float(scan.values[:, :1].mean()), "blank parts": blank}


def _thumbnail(scan: Scan) -> np.ndarray:
    small = filters.resize(scan.grid.shape, (_THUMBNAIL,) * 3)(scan.values[:, :1])
    return _standardised(small.flatten().double().cpu().numpy())


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean()
    return centred / (np.linalg.norm(centred) + 1e-9)
