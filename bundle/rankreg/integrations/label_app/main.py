"""A MONAI Label app that segments from the datastore's finished labels, and registers one study to another.

Options, as `--conf NAME VALUE`: `labels`, the structures' names from label 1 upwards, with commas between; and `model`.
"""

from typing import Any

import rankreg
from monailabel.interfaces.app import MONAILabelApp
from rankreg.integrations.label import LeastCertain, RegisterTask, SegmentTask


class RankregApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        super().__init__(app_dir, studies, conf, "rankreg", "Atlas segmentation and registration", rankreg.__version__)

    def init_infers(self) -> dict[str, Any]:
        names, model = self.conf.get("labels", "structure").split(","), self.conf.get("model")
        labels = {name.strip(): label for label, name in enumerate(names, 1)}
        return {
            "segment": SegmentTask(self.datastore(), model, labels),
            "register": RegisterTask(self.datastore(), model),
        }

    def init_strategies(self) -> dict[str, Any]:
        return {"least_certain": LeastCertain()}
