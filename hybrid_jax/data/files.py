"""Reading users' text files, and writing files that are never seen half written."""

import contextlib
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from hybrid_jax.errors import UserError

MAX_LINE = 1_000_000
STANDARD_INPUT = Path("-")
_PART = 65_536  # characters
_UNDECODED = re.compile("[\udc80-\udcff\0]")


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A plain or gzipped file, or standard input if the path is `-`."""
    if path == STANDARD_INPUT:
        yield sys.stdin.buffer
    else:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            yield cast(IO[bytes], file)


@contextlib.contextmanager
def _open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding, "surrogateescape", newline)
        try:
            yield text
        finally:
            if not text.closed:
                text.detach()  # or else it would close standard input


def read_lines(path: Path, encoding: str = "utf-8", longest: int = MAX_LINE) -> Iterator[str]:
    """The lines of a plain or gzipped file, or of standard input for `-`, without their ends."""
    try:
        with _open_text(path, encoding) as file:
            for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
                if _UNDECODED.search(line):
                    raise _undecoded(path, number, encoding)
                if len(line) > longest:
                    raise UserError(f"{path}, line {number}: longer than {longest:,} characters.")
                # Only a file's first character can be a byte-order mark. Any other is text.
                yield (line.removeprefix("\ufeff") if number == 1 else line).removesuffix("\n")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise unreadable(path, error) from None


def read_parts(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """A file's text in parts of bounded length, with its line ends as they are."""
    try:
        with _open_text(path, encoding, newline="") as file:
            line = 1
            for number, part in enumerate(iter(lambda: file.read(_PART), "")):
                if found := _UNDECODED.search(part):
                    raise _undecoded(path, line + part.count("\n", 0, found.start()), encoding)
                line += part.count("\n")
                yield part if number else part.removeprefix("\ufeff")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise unreadable(path, error) from None


def _undecoded(path: Path, line: int, encoding: str) -> UserError:
    return UserError(
        f"{path}, line {line}: not {encoding} text. Save it as UTF-8 text, or name its encoding "
        "in data.encoding, in embedding.vectors.encoding for word vectors, or as a function's "
        "`encoding`."
    )


def read_text(path: Path) -> str:
    """A whole file, such as JSON, whose lines may be of any length."""
    return "\n".join(read_lines(path, longest=2**40))


def read_bytes(path: Path, listed_at: str = "") -> bytes:
    """A whole file. `listed_at` begins the message if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{listed_at}{unreadable(path, error)}") from None


def unreadable(path: Path, error: Exception) -> UserError:
    """The message for a file that could not be read."""
    return UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.")


def make_folder(path: Path) -> None:
    """A folder to write into, with any that it needs above it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {path}: {error.strerror}.") from None


def write_cache(path: Path, content: bytes) -> None:
    """Write a file that can be made again. A cache that is full or read-only only costs time."""
    with contextlib.suppress(UserError):
        make_folder(path.parent)
        write_atomically(path, content)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace the file in one step: after a crash or a full disk, the old one is still whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)
