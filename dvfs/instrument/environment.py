"""The variables that make an application send its regions to a session."""

from collections.abc import Callable

from dvfs.marking import Marking


def application_environment(marking: Marking, say: Callable[[str], None]) -> dict[str, str]:
    """What to add to the application's environment, besides the session's name."""
    return {}
