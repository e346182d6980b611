"""The two spaces that `apply` joins, and the chain between them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rankreg.errors import InputError
from rankreg.geometry.chain import Chain
from rankreg.geometry.grid import Grid
from rankreg.geometry.stored import read_chain
from rankreg.io.files import names_dicom, read_volume
from rankreg.io.matrices import TransformFile
from rankreg.io.paths import is_path, name_of
from rankreg.workflows.apply.per_frame import per_frame


@dataclasses.dataclass(frozen=True)
class Spaces:
    """The transforms that lead from the result's space to the input's, or with `inverse` the other way."""

    transforms: Sequence[Any]
    inverse: bool
    reference: Grid | None  # in the result's space
    scan: Grid | None  # in the input's

    @classmethod
    def of(cls, transforms: Sequence[Any], inverse: bool = False, reference: Any = None, scan: Any = None) -> "Spaces":
        return cls(transforms, inverse, _grid_of(reference, "reference"), _grid_of(scan, "scan"))

    @property
    def is_per_frame(self) -> bool:
        return any(per_frame(link) is not None for link in self.transforms)

    def ends(self, own: Grid | None) -> tuple[Grid | None, Grid | None]:
        """The grids of the fixed and the moving space. `own` is the input's."""
        return (self.scan or own, self.reference) if self.inverse else (self.reference, self.scan or own)

    def chain(self, own: Grid | None = None) -> Chain:
        """As the files give it: from fixed to moving points."""
        if self.is_per_frame:
            raise InputError("there is a transform for each frame, so the input must be a series")
        return read_chain(self.transforms, *self.ends(own))

    def pulling(self, own: Grid | None, chain: Chain | None = None) -> tuple[Chain, Grid]:
        """The map from the result's points to the input's, and the result's grid."""
        chain = chain or self.chain(own)
        grid = self.reference or (None if self.inverse else chain.grid)
        if grid is None:
            raise InputError("this needs --reference: an image on whose grid the result should lie")
        return chain.inverse() if self.inverse else chain, grid

    def check_direction(self, source: Any) -> None:
        """A DICOM registration says which frames of reference it joins, so its use the wrong way round can be seen."""
        file = TransformFile.parse(self.transforms[0]) if is_path(self.transforms[0]) else None
        if len(self.transforms) > 1 or file is None or not (names_dicom(file.path) and names_dicom(source)):
            return
        from rankreg.io.dicom.registration import frame_of_reference, frames_linked_by

        onto, start = frames_linked_by(file.path)[:: -1 if self.inverse != file.inverted else 1]
        if start != onto == frame_of_reference(source):
            advice = "leave out" if self.inverse else "pass"
            raise InputError(f"{source}: lies in the frame of reference that {file.path} leads to; {advice} --inverse")


def files_of(transforms: Sequence[Any], reference: Any, scan: Any) -> list[Any]:
    """The inputs that say what the spaces are, and that no output may replace."""
    return [*(TransformFile.parse(each).path for each in transforms if is_path(each)), reference, scan]


def _grid_of(source: Any, role: str) -> Grid | None:
    """Of any image, series or label map."""
    if source is None:
        return None
    if hasattr(source, "grid"):
        return source.grid
    volume = read_volume(source, role, "anything")
    if volume.is_rectangular:
        return Grid.of(volume)
    from rankreg.geometry.image import Image  # which needs torch

    return Image.of(dataclasses.replace(volume, kind="scalar"), name_of(source, role)).grid
