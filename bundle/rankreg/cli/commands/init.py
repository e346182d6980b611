"""The `init` command."""

from pathlib import Path

from rankreg.cli.shared import AddArgument

ABOUT = "copy the bundle's configs and the MONAI Label app to a folder"
SHARED = ("--overwrite",)


def arguments(add: AddArgument) -> None:
    add("folder")


def run(folder: str, overwrite: bool) -> None:
    from rankreg.integrations.project import copy_templates

    copy_templates(folder, overwrite)
    print(f"The configs are in {Path(folder, 'configs')}, and the MONAI Label app in {Path(folder, 'label_app')}")
