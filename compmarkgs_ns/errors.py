"""Problems that the user can fix, and how commands report them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A file, folder or setting that cannot be used. The message names the cause."""


def printable(text: object) -> str:
    """`text` with control characters escaped, so that a file name cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn bad input into one line on stderr and exit status 2."""
    try:
        yield
    except (InputError, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)


@contextmanager
def naming(source: object, *also: type[Exception]) -> Iterator[None]:
    """Put the file's name before an InputError. Errors of the types in `also` become one too."""
    try:
        yield
    except InputError as error:
        named = str(error).startswith(str(source))
        raise InputError(str(error) if named else f"{source}: {error}") from error
    except also as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{source}: cannot be read ({type(error).__name__}: {cause})") from error
