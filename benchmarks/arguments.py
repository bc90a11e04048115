"""Types of command-line arguments, which refuse a mistake before any server starts."""

from argparse import ArgumentTypeError
from pathlib import Path


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is no count. Give a whole number, 1 or more.")
    return int(text)


def thousands(text: str) -> int:
    if positive(text) % 1000:
        raise ArgumentTypeError(f"the data repeats every 1000 events. Give a multiple, not {text}.")
    return int(text)


def new_file(text: str) -> Path:
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise ArgumentTypeError(f"cannot write {text}. Name a file in a folder that exists.")
    return Path(text)
