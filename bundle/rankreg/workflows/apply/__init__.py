"""`apply`: a saved transform, on anything in the moving space."""
