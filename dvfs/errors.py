"""The one exception that reaches users, and the plain way to tell them something."""

import sys


class DvfsError(Exception):
    """A fault or bad input. The message gives the cause and the remedy."""


def say(text: str) -> None:
    print(f"dvfs: {text}", file=sys.stderr)
