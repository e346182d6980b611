"""Quality checks: signs, found with no ground truth, that a registration failed."""
