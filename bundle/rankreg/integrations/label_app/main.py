"""A MONAI Label app that segments from the datastore's finished labels, and registers one study to another.

Options, as `--conf NAME VALUE`: `labels`, the structures' names from label 1 upwards, with commas between; and `model`.
"""

from typing import Any

import rankreg
from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.random import Random
from rankreg.integrations.label import LeastCertain, RegisterTask, SegmentTask
from rankreg.integrations.label_store import SegmentationStore


class RankregApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.ids = {name.strip(): label for label, name in enumerate(conf.get("labels", "structure").split(","), 1)}
        super().__init__(app_dir, studies, conf, "rankreg", "Atlas segmentation and registration", rankreg.__version__)

    def _init_dicomweb_datastore(self) -> SegmentationStore:
        return SegmentationStore(self.studies, self.ids)

    def init_infers(self) -> dict[str, Any]:
        model = self.conf.get("model")
        return {
            "segment": SegmentTask(self.datastore(), model, self.ids),
            "register": RegisterTask(self.datastore(), model),
        }

    def init_strategies(self) -> dict[str, Any]:
        return {"least_certain": LeastCertain(), "random": Random()}
