"""`register`: one image to another."""
