"""Grids, images and transforms, in RAS millimetres."""
