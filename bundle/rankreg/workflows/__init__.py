"""What users call: files and options in, results out."""
