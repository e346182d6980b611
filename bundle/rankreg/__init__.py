"""Medical image registration.

The public names load on first use, so that `rankreg --help` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rankreg.errors import InputError

if TYPE_CHECKING:
    from rankreg.geometry.image import Image, LabelMap
    from rankreg.geometry.transform import Transform
    from rankreg.registration.plan import Plan
    from rankreg.workflows.register import Registration, register

__version__ = "0.1.0"
__all__ = ["Image", "InputError", "LabelMap", "Plan", "Registration", "Transform", "register"]
_MODULES = {
    "Image": "geometry.image",
    "LabelMap": "geometry.image",
    "Transform": "geometry.transform",
    "Plan": "registration.plan",
    "Registration": "workflows.register",
    "register": "workflows.register",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rankreg' has no attribute '{name}'")
    return getattr(importlib.import_module(f"rankreg.{_MODULES[name]}"), name)
