"""The errors that users see."""


class GfnetError(ValueError):
    """A fault that the user can mend. Its message names the cause."""


class Stopped(GfnetError):
    """SIGTERM arrived, and the run has saved what it can. `checkpoints` is the folder it saved to, if any."""

    def __init__(self, checkpoints: object) -> None:
        message = "stopped by SIGTERM"
        if checkpoints:
            message += f"; --resume goes on from {checkpoints}"
        super().__init__(message)


class LostRank(GfnetError):
    """Another process of a distributed run has ended, or cannot be reached. `sign` says how that showed."""

    def __init__(self, sign: str) -> None:
        super().__init__(f"another rank has ended; --resume goes on from the last checkpoint ({sign})")


def first_line(error: BaseException) -> str:
    """The start of what a library's error says. Compilers and drivers go on for pages."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
