"""The `group` command."""

from typing import Any

from rankreg.cli.shared import OUTPUT, SOLVING, AddArgument, finish, with_device

ABOUT = "align images to their own unbiased template"
SHARED = (*OUTPUT, "--transform", "--subjects", *SOLVING)


def arguments(add: AddArgument) -> None:
    add("images", nargs="+", help="two or more images, a folder of them, or one 4-D series")


def run(images: list[str], out: str, **options: Any) -> None:
    from rankreg.workflows.group import group_to_folder

    result = group_to_folder(images, out, **with_device(options))
    finish(f"Registered {len(result.members)} images in {result.seconds:.2f} s.", out, result.doubts)
