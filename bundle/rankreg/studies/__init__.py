"""The papers' experiments, each as one resumable command. They need the `study` extra."""

from rankreg.studies.low_rank import LowRankStudy

__all__ = ["LowRankStudy"]
