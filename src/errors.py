"""The one exception that reaches users as a message."""


class UserError(Exception):
    """A mistake that the user can put right. The message gives the place, the cause and the remedy."""
