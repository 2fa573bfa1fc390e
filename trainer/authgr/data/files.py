"""Opening users' files: gzipped or not, on disk or through a pipe."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from authgr.ranker.errors import InputError

Stream = io.BufferedReader | gzip.GzipFile


@contextmanager
def open_bytes(path: Path) -> Iterator[Stream]:
    """The file's unzipped content. It is read once, so a pipe will do."""
    try:
        file = path.open("rb")
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; name a file in it") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    with file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is damaged ({error}); copy or compress it again") from None


def is_parquet(stream: Stream) -> bool:
    return stream.peek(5).startswith(b"PAR1\x15")  # with the first page's tag: no text starts so


def decode_lines(stream: Stream, path: Path, encoding: str | None) -> Iterator[str]:
    """The lines, without their ends or byte-order marks. Only LF, CRLF and CR end a line.

    With no encoding the file has to be UTF-8: its command has no --encoding.
    """
    option = ", or name its encoding with --encoding" if encoding else ""
    encoding, fix = encoding or "utf-8", f"save it as plain UTF-8 text{option}"
    if stream.peek(4).startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a workbook or a zip file; save it as CSV or text, or unzip it")
    try:
        text = io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is unknown; try cp1252 or utf-16") from None
    number = 0
    try:
        with text:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise InputError(f"{path}, line {number} has a NUL byte; {fix}")
                yield line.removeprefix("\ufeff").removesuffix("\n")
    except UnicodeDecodeError as error:
        number += len(error.object[: error.start + 1].splitlines())  # decoding runs a block ahead
        found = error.object[error.start : error.end].hex(" ")
        raise InputError(f"{path}, line {number}: byte {found} is not {encoding}; {fix}") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} ({error}); {fix}") from None
