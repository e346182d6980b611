"""Losses that the trainer and the solver share. Each similarity is a torch module: `loss(warped, fixed)`."""

from rankreg.losses.correlation import LocalCorrelationLoss
from rankreg.losses.dice import WeaklyRegLoss
from rankreg.losses.labels import LabelLoss
from rankreg.losses.low_rank import LowRankLoss
from rankreg.losses.mind import MINDLoss
from rankreg.losses.mse import MSELoss
from rankreg.losses.mutual_information import MutualInformationLoss
from rankreg.losses.mvmm import MvMMLoss
from rankreg.losses.objective import RegistrationLoss
from rankreg.losses.similarity import Similarity

__all__ = [
    "LabelLoss",
    "LocalCorrelationLoss",
    "LowRankLoss",
    "MINDLoss",
    "MSELoss",
    "MutualInformationLoss",
    "MvMMLoss",
    "RegistrationLoss",
    "Similarity",
    "WeaklyRegLoss",
]
