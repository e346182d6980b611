"""`evaluate`: scores against ground truth."""
