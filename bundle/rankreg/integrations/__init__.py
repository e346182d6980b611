"""rankreg within the rest of MONAI: bundles, dictionary transforms, MONAI Label and MONAI Deploy."""
