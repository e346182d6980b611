"""The one runner of stages, for pairs, groups, atlases, series and networks."""

import dataclasses
from collections.abc import Iterable

from rankreg.geometry.transform import Transform
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.stage import Stage


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """A group after some stages. It never changes, so planning can try several ways on from one point.

    The stages of the way that it keeps are the plan: run again from the start, they give the same transforms.
    """

    group: ScanGroup
    stages: tuple[Stage, ...] = ()
    history: tuple[tuple[Transform, ...], ...] = ()  # the transforms after each level

    def then(self, stages: Iterable[Stage]) -> "Pipeline":
        group, done, history = self.group, self.stages, self.history
        for stage in stages:
            group, done = stage(group), (*done, stage)
            if stage.is_level:
                history = (*history, group.transforms)
        return Pipeline(group, done, history)
