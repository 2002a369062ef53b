"""The error that a user can put right."""


class UserError(Exception):
    """Its message names the cause and the fix. The command line shows it with no traceback."""
