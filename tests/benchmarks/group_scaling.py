"""The time and peak memory of groups of growing size, and of fusing 100 classes, each in a process of its own.

Usage: python -m tests.benchmarks.group_scaling
"""

import subprocess
import sys

from tests.support import ROOT, SHARED

PRELUDE = f"""
import glob, resource, time, numpy as np, rankreg
from tests.support import array, itk_phantom, with_values
scans = sorted(glob.glob("{SHARED}/hippocampus/train/images/*"))
def measure(name, work):
    rankreg.register_group(scans[:2])
    began = time.perf_counter()
    work()
    print(f"{{name}}: {{time.perf_counter() - began:.1f}} s, {{resource.getrusage(0).ru_maxrss >> 10}} MB")
"""
CLASSES = """
blocks = 1 + np.ravel_multi_index(np.indices((128,) * 3) // np.array([32, 26, 26])[:, None, None, None], (4, 5, 5))
images = [itk_phantom(seed, (128,) * 3, 1.0)[0] for seed in range(6)]
atlases = [(image, with_values(image, blocks.astype(np.uint8))) for image in images[1:]]
measure("5 atlases of 128³ voxels and 100 classes", lambda: rankreg.segment(images[0], atlases).labels)
"""

if __name__ == "__main__":
    groups = [f"measure('{n} members', lambda: rankreg.register_group(scans[:{n}]))" for n in (10, 30, 100)]
    for job in (*groups, CLASSES):
        subprocess.run([sys.executable, "-c", PRELUDE + job], cwd=ROOT, check=True)
