"""`segment`: one image, from atlases."""
