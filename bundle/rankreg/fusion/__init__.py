"""Label fusion: from atlases that are registered to a target, the probability of each label at each of its voxels."""
