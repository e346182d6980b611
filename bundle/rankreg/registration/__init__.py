"""Stages that improve a transform, and the one pyramid loop that most of them share."""
