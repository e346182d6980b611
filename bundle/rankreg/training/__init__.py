"""The parts that the bundle's configs wire together: data, MONAI transforms, Ignite engines and handlers."""

from rankreg.training.classes import Classes
from rankreg.training.cohort import Cohort
from rankreg.training.engines import PairEvaluator, RegisterInferer, StagesInferer, Trainer
from rankreg.training.log import Log
from rankreg.training.optimizer import Muon
from rankreg.training.pairs import EvaluationPairs, TrainingPairs
from rankreg.training.patches import CutPatchd, SolvedPatches
from rankreg.training.recovery import Recovery
from rankreg.training.results import FinishedRun, ResultWriter
from rankreg.training.run import Run
from rankreg.training.schedule import Schedule
from rankreg.training.transforms import AddNoised, CropToLabeld, KeepCleand, Normalised, ToNetworkGridd, VaryContrastd
from rankreg.training.validation import Validation

__all__ = [
    "AddNoised",
    "Classes",
    "Cohort",
    "CropToLabeld",
    "CutPatchd",
    "EvaluationPairs",
    "FinishedRun",
    "KeepCleand",
    "Log",
    "Muon",
    "Normalised",
    "PairEvaluator",
    "Recovery",
    "RegisterInferer",
    "ResultWriter",
    "Run",
    "Schedule",
    "SolvedPatches",
    "StagesInferer",
    "ToNetworkGridd",
    "Trainer",
    "TrainingPairs",
    "Validation",
    "VaryContrastd",
]
