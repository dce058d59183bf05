"""The failure that a command reports in one line."""


class CommandError(Exception):
    """Something that the user can mend. The message gives the cause and a remedy."""

    exit_code = 1


class UsageError(CommandError):
    """Wrong usage that the parser cannot see."""

    exit_code = 2
