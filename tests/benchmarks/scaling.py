"""Time and peak memory from files to a saved, uncompressed field, each size in a process of its own.

Usage: python -m tests.benchmarks.scaling
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import SimpleITK as sitk

from tests.support import grid_like, itk_phantom, write

SIZES = [(64, 64, 64), (128, 128, 128), (256, 256, 256), (512, 512, 400)]
JOB = """
import re, time, rankreg
rankreg.register("small0.nii", "small1.nii")
began = time.perf_counter()
rankreg.register("0.nii", "1.nii").transform.save("field.nii")
print(time.perf_counter() - began, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""

if __name__ == "__main__":
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for seed in (0, 1):
                write(itk_phantom(seed)[0], Path(folder, f"small{seed}.nii"))
                grid = grid_like(size, [256 / side for side in size])
                write(sitk.Resample(itk_phantom(seed, (128,) * 3, 2.0)[0], grid), Path(folder, f"{seed}.nii"))
            seconds, kilobytes = map(float, subprocess.check_output([sys.executable, "-c", JOB], cwd=folder).split())
        voxels = size[0] * size[1] * size[2]
        print(
            f"{size}: {seconds:.2f} s ({1e9 * seconds / voxels:.0f} ns a voxel), {kilobytes / 1e6:.2f} GB", flush=True
        )
