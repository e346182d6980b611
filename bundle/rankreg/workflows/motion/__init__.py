"""`motion`: the frames of a series, into one space."""
