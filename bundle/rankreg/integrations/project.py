"""The files that an installed rankreg hands out: the bundle's configs and the MONAI Label app."""

import importlib.metadata
import shutil
from pathlib import Path

from rankreg.io.files import FilePath
from rankreg.io.output import staged_output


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
    """With `overwrite`, files of the same names are replaced; a user's own overlays beside them stay."""
    for name, source in (("configs", packaged_configs()), ("label_app", Path(__file__).with_name("label_app"))):
        files = [path for path in sorted(source.glob("[!_.]*")) if path.is_file()]
        with staged_output(Path(folder, name), [file.name for file in files], overwrite, files) as scratch:
            for file in files:
                shutil.copyfile(file, scratch / file.name)
