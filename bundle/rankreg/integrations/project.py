"""The files that an installed rankreg hands out: the bundle's configs and the MONAI Label app."""

import shutil
from importlib import resources
from pathlib import Path

from rankreg.io.files import FilePath
from rankreg.io.output import OutputFolder


def packaged_configs() -> Path:
    return Path(str(resources.files("rankreg.configs") / "train.json")).parent


def copy_templates(folder: FilePath, overwrite: bool = False) -> None:
    """With `overwrite`, files of the same names are replaced; a user's own overlays beside them stay."""
    for name, source in (("configs", packaged_configs()), ("label_app", Path(__file__).with_name("label_app"))):
        files = [path for path in sorted(source.glob("[!_.]*")) if path.is_file()]
        with OutputFolder(Path(folder, name), [file.name for file in files], overwrite, files).staged() as scratch:
            for file in files:
                shutil.copyfile(file, scratch / file.name)
