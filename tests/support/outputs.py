"""Types for the arguments that name a script's output. A file with content is replaced only by output of its kind."""

import argparse
import json
import stat
from collections.abc import Callable
from pathlib import Path


def output_file(kind: str, recognise: Callable[[bytes], bool]) -> Callable[[str], Path]:
    """`recognise` gets the start of an existing file, which is all of any file of figures."""

    def check(argument: str) -> Path:
        path = Path(argument)
        try:
            about = path.stat()
            if stat.S_ISCHR(about.st_mode) or stat.S_ISFIFO(about.st_mode):
                return path
            with path.open("rb") as file:
                start = file.read(64 << 20)
        except FileNotFoundError:
            return path
        except OSError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        if start and not recognise(start):
            raise argparse.ArgumentTypeError(f"{path} exists and is not {kind}, so it is not overwritten")
        return path

    return check


def figures_file(*keys: str) -> Callable[[str], Path]:
    """For a benchmark whose figures are a JSON object with these keys, which tell them from another benchmark's."""

    def recognise(start: bytes) -> bool:
        try:
            figures = json.loads(start)
        except ValueError:
            return False
        return isinstance(figures, dict) and all(key in figures for key in keys)

    return output_file("this benchmark's figures", recognise)
