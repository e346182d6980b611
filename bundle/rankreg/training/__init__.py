"""The parts that the bundle's configs wire together: data, MONAI transforms, Ignite engines and handlers."""

from rankreg.training.cohort import Cohort
from rankreg.training.engines import PairEvaluator, RegisterInferer, StagesInferer, Trainer
from rankreg.training.handlers import Log, Recovery, Validation
from rankreg.training.pairs import EvaluationPairs, TrainingPairs
from rankreg.training.results import FinishedRun, ResultWriter
from rankreg.training.run import Run
from rankreg.training.schedule import Schedule
from rankreg.training.transforms import AddNoised, CropToLabeld, Normalised, ToNetworkGridd

__all__ = [
    "AddNoised",
    "Cohort",
    "CropToLabeld",
    "EvaluationPairs",
    "FinishedRun",
    "Log",
    "Normalised",
    "PairEvaluator",
    "Recovery",
    "RegisterInferer",
    "ResultWriter",
    "Run",
    "Schedule",
    "StagesInferer",
    "ToNetworkGridd",
    "Trainer",
    "TrainingPairs",
    "Validation",
]
