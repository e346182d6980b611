"""The prepared scan: normalisation, noise, bias field, foreground and pyramid."""
