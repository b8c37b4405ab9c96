"""The two ways that work ends early without being a bug of ours."""


class Stop(Exception):
    """Carries a message written for the user."""

    def _render_traceback_(self) -> list[str]:
        """Make IPython show the message alone."""
        return [f"{type(self).__name__}: {self}"]


class InputError(Stop):
    """Bad usage, unreadable input or refused credentials. The message names place and cure."""


class Incomplete(Stop):
    """Calls failed or a cap was reached. Finished work is saved."""


class NothingToRun(InputError):
    """Among several skills, one of which this is so is passed over."""
