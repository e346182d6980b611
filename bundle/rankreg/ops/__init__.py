"""Operations on plain tensors. Each has a torch form, which is its specification, and a fused CPU kernel."""
