"""What a failed quality check tells the user: what is wrong, where, and what to try."""

import dataclasses
from typing import Any, Literal

import numpy as np

from rankreg.geometry.grid import Grid

Check = Literal["overlap", "mirror", "volume", "directions", "mismatch", "fault"]

ADVICE: dict[Check, str] = {
    "overlap": "Check that both scans show the same part of the body, or give a start with --initial.",
    "mirror": "Check left and right in both scans, and convert the flipped one again from its DICOM files.",
    "volume": "Mask what only one scan shows. For one patient, try --subjects same or --transform rigid.",
    "directions": "Give a start with --initial or --guide-landmarks, or crop both scans to the same anatomy.",
    "mismatch": "Check that the scans show the same anatomy. Mask what differs, or give a start with --initial.",
    "fault": "Judge the result by eye.",
}
_SIDES = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))
_MIDDLE = 1 / 6  # of the scan's extent, to each side of its centre


@dataclasses.dataclass(frozen=True)
class Place:
    """A point of the fixed scan."""

    ras_mm: tuple[float, float, float]
    words: str  # such as "the left superior part of the fixed scan"

    @classmethod
    def within(cls, grid: Grid, point_mm: np.ndarray) -> "Place":
        shares = (point_mm - grid.centre_mm) / (abs(grid.direction) @ grid.extent_mm)
        sides = [names[int(share > 0)] for names, share in zip(_SIDES, shares, strict=True) if abs(share) > _MIDDLE]
        part = f"{' '.join(sides)} part" if sides else "middle"
        x, y, z = point_mm.round(1).tolist()
        return cls((x, y, z), f"the {part} of the fixed scan")

    def __str__(self) -> str:
        return f"{self.words} (RAS {', '.join(str(round(value)) for value in self.ras_mm)} mm)"


@dataclasses.dataclass(frozen=True)
class Finding:
    """One sign that a registration failed. `str` gives it as one line, which is an entry of `doubts`."""

    check: Check
    text: str  # what a user can see, such as "tissue is squeezed to 1/22 of its volume"
    place: Place | None = None  # where it is plainest; None if it concerns the whole scan

    @property
    def advice(self) -> str:
        return ADVICE[self.check]

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"advice": self.advice}

    def __str__(self) -> str:
        where = f", most of all in {self.place}" if self.place else ""
        return f"{self.text}{where}. {self.advice}"
