"""What users call. In the folder of a command, `run.py` holds its function and `result.py` what that returns."""
