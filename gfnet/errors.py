"""The error that users see."""


class GfnetError(ValueError):
    """A fault that the user can mend. Its message names the cause."""


class Stopped(GfnetError):
    """SIGTERM arrived, and the run has saved what it can."""

    def __init__(self, checkpoints: object) -> None:
        super().__init__("stopped by SIGTERM" + (f"; --resume goes on from {checkpoints}" if checkpoints else ""))
