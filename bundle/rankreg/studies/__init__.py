"""The papers' experiments, each as one resumable command. They need the `study` extra."""

from rankreg.studies.low_rank import LowRankStudy
from rankreg.studies.mvmm import MvMMStudy

__all__ = ["LowRankStudy", "MvMMStudy"]
