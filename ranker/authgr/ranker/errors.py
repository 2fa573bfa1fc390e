"""The one kind of error that is the user's to fix."""


class InputError(ValueError):
    """A file, setting or request that cannot be used. The message names the cause, on one line."""
