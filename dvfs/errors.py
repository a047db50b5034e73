"""The one exception that reaches users."""


class DvfsError(Exception):
    """A fault or bad input. The message gives the cause and the remedy."""
