"""The stages of a plan. Each takes a group and its transforms, and returns better transforms."""
