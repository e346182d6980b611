"""`cohort`: every case in a list."""
