"""Medical image registration.

The public names load on first use, so that `rankreg --help` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rankreg.errors import InputError as InputError

if TYPE_CHECKING:
    from rankreg.geometry.image import Image as Image
    from rankreg.geometry.image import LabelMap as LabelMap
    from rankreg.geometry.stack import Stack as Stack
    from rankreg.geometry.structures import Structures as Structures
    from rankreg.geometry.transform import Transform as Transform
    from rankreg.io.points import Points as Points
    from rankreg.registration.plan import Plan as Plan
    from rankreg.workflows.apply.run import apply as apply
    from rankreg.workflows.apply.run import compose as compose
    from rankreg.workflows.cohort.run import run_cohort as run_cohort
    from rankreg.workflows.evaluate.run import evaluate as evaluate
    from rankreg.workflows.group import register_group as register_group
    from rankreg.workflows.motion.run import correct_motion as correct_motion
    from rankreg.workflows.register.run import Registration as Registration
    from rankreg.workflows.register.run import register as register
    from rankreg.workflows.segment.run import leave_one_out as leave_one_out
    from rankreg.workflows.segment.run import segment as segment

__version__ = "0.4.0"
_MODULES = {
    "Image": "geometry.image",
    "LabelMap": "geometry.image",
    "Stack": "geometry.stack",
    "Structures": "geometry.structures",
    "Transform": "geometry.transform",
    "Points": "io.points",
    "Plan": "registration.plan",
    "apply": "workflows.apply.run",
    "compose": "workflows.apply.run",
    "run_cohort": "workflows.cohort.run",
    "evaluate": "workflows.evaluate.run",
    "register_group": "workflows.group",
    "correct_motion": "workflows.motion.run",
    "Registration": "workflows.register.run",
    "register": "workflows.register.run",
    "leave_one_out": "workflows.segment.run",
    "segment": "workflows.segment.run",
}
__all__ = ["InputError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rankreg' has no attribute '{name}'")
    return getattr(importlib.import_module(f"rankreg.{_MODULES[name]}"), name)
