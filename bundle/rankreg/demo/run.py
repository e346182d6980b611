"""The demo: generated scans, and three results to look at."""

from collections.abc import Iterator
from pathlib import Path

from rankreg.demo.inputs import NAMES, write_inputs
from rankreg.integrations.project import copy_templates
from rankreg.io.output import claimed_output, staged_output
from rankreg.io.paths import FilePath
from rankreg.workflows.motion.run import motion_to_folder
from rankreg.workflows.register.run import register_to_folder
from rankreg.workflows.segment.run import segment_to_folder


def run_demo(out: FilePath, overwrite: bool = False) -> Iterator[tuple[str, Path, list[str]]]:
    """As each job ends: what was done, the folder of its results, and the doubts about them."""
    with claimed_output(out, NAMES, overwrite) as folder:
        copy_templates(folder, overwrite)
        with staged_output(folder, NAMES, overwrite) as scratch:
            write_inputs(scratch)
        fixed, moving, labels = (folder / f"{name}.nii.gz" for name in ("fixed", "moving", "moving_labels"))

        results = folder / "results/register"
        pair = register_to_folder(
            fixed, moving, results, moving_labels=labels, subjects="different", overwrite=overwrite
        )
        yield f"Registered two heads in {pair.seconds:.2f} s.", results, pair.doubts

        results, names = folder / "results/segment", folder / "names.csv"
        labelled = segment_to_folder(fixed, folder / "data", results, label_names=names, overwrite=overwrite)
        yield f"Segmented one from {len(labelled.votes)} atlases in {labelled.seconds:.2f} s.", results, labelled.doubts

        results = folder / "results/motion"
        series = motion_to_folder(folder / "bold.nii.gz", results, overwrite=overwrite)
        yield f"Corrected {len(series.transforms)} frames in {series.seconds:.2f} s.", results, series.doubts
