"""The exceptions that reach users as a message, without a traceback."""


class UserError(Exception):
    """A mistake that the user can put right. The message gives the place, the cause and the remedy."""


class Interrupted(Exception):
    """A signal stopped the run, after it saved its state."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
