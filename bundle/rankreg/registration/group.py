"""What passes from stage to stage: the scans, and the transforms found so far."""

import dataclasses
from collections.abc import Iterable, Sequence

from rankreg.geometry.transform import Transform
from rankreg.losses.guidance import Guidance
from rankreg.networks import BaseNet
from rankreg.preprocessing.scan import Scan


@dataclasses.dataclass(frozen=True, eq=False)
class ScanGroup:
    """Each transform maps the fixed scan, which may be a template, to its member.

    A pair is a group of one. While its starts compete, the moving scan is a member once for each.
    """

    fixed: Scan
    members: tuple[Scan, ...]
    transforms: tuple[Transform, ...]
    network: BaseNet | None = None
    guidance: Guidance = Guidance()
    described: tuple[Scan, ...] = ()  # the fixed scan and the members, as the network sees them

    @property
    def moving(self) -> Scan:
        """Of a pair."""
        return self.members[0]

    @property
    def transform(self) -> Transform:
        """Of a pair; the leading one, while starts compete."""
        return self.transforms[0]

    def with_transforms(self, transforms: Iterable[Transform]) -> "ScanGroup":
        return dataclasses.replace(self, transforms=tuple(transforms))

    def only(self, places: Sequence[int]) -> "ScanGroup":
        """With just those members."""
        members, transforms = tuple(self.members[n] for n in places), tuple(self.transforms[n] for n in places)
        return dataclasses.replace(self, members=members, transforms=transforms)

    def without(self, places: Sequence[int]) -> "ScanGroup":
        return self.only([n for n in range(len(self.members)) if n not in places])

    def with_starts(self, transforms: Iterable[Transform]) -> "ScanGroup":
        """The pair with any number of competing transforms."""
        starts = tuple(transforms)
        return dataclasses.replace(self, members=(self.moving,) * len(starts), transforms=starts)

    def with_scans(self, fixed: Scan, moving: Scan) -> "ScanGroup":
        """The pair with its scans prepared in another way."""
        return dataclasses.replace(self, fixed=fixed, members=(moving,) * len(self.members))
