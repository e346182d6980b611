"""What the user has settled about a pair."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Choices:
    """None is found from the images."""

    transform: Literal["rigid", "affine", "deformable"] = "deformable"
    preset: str = "default"
    metric: str | None = None
    same_subject: bool | None = None
    same_contrast: bool | None = None
