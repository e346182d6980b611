"""The files that an installed rankreg hands out: the bundle's configs and the MONAI Label app."""

import importlib.metadata
import shutil
from pathlib import Path

from rankreg.io.output import staged_output
from rankreg.io.paths import FilePath


def packaged_configs() -> Path:
    """A wheel holds the configs inside the package; in a checkout they stand at the top."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parents[1] / "configs"


def licence_file() -> Path:
    installed = (
        Path(str(file.locate())) for file in importlib.metadata.files("rankreg") or () if file.name == "LICENSE"
    )
    return next(path for path in (packaged_configs().with_name("LICENSE"), *installed) if path.is_file())


def copy_templates(folder: FilePath, overwrite: bool = False) -> None:
    """With `overwrite`, earlier copies are replaced; a user's own overlays beside them stay."""
    sources = {f"label_app/{path.name}": path for path in Path(__file__).with_name("label_app").glob("[!_.]*.py")}
    sources |= {f"configs/{path.name}": path for path in packaged_configs().glob("[!_.]*") if path.is_file()}
    names = sorted(sources, key=lambda name: (name == "configs/train.json", name))
    with staged_output(folder, names, overwrite, sources.values()) as scratch:
        for name, source in sources.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source, scratch / name)
