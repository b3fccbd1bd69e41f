"""Printing. Names and messages go out as plain text, on one line."""

import sys


def plain(text: object) -> str:
    """Text with anything that a terminal would act on written as an escape."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    """Print a line of the result."""
    print(plain(text), flush=True)


def complain(text: str, kind: str = "error") -> None:
    """Print a line about a problem."""
    print(plain(f"{kind}: {text}"), file=sys.stderr, flush=True)


def describe(error: Exception) -> str:
    """What went wrong, without Python's own wrapping."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    message = error.format_message() if hasattr(error, "format_message") else str(error)
    return " ".join(message.splitlines()) or type(error).__name__
