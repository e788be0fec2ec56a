"""Every failure that slim reports. A message is one line that names the cause and the remedy."""


class SlimError(Exception):
    exit_status = 2


class InputError(SlimError):
    """A model, data file, option or output path cannot be used."""


class NativeError(SlimError):
    """A runtime refused a model, crashed or hung."""


class GuardError(SlimError):
    """No result met the guard, so nothing was written. `result` holds the best one's figures."""

    exit_status = 1

    def __init__(self, message: str, result: object = None) -> None:
        super().__init__(message)
        self.result = result


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit into one of slim's messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:400] if lines else type(error).__name__
