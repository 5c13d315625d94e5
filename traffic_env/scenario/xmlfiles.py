"""Reading users' XML files safely: gzipped or not, in any encoding, within a size limit."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, cast
from xml.etree import ElementTree
from xml.parsers import expat

from traffic_env.errors import ScenarioError

GZIP_MAGIC = b"\x1f\x8b"
SIZE_LIMIT_BYTES = 2 * 2**30
"""For all of a scenario's files together, uncompressed."""

_CHUNK_BYTES = 2**20
_LONGEST_ENTITY = 100


class Reader:
    """Reads the files of one scenario, and refuses them once they exceed the size limit."""

    def __init__(self) -> None:
        self._left_bytes = SIZE_LIMIT_BYTES

    def read(self, path: Path) -> bytes:
        try:
            if not path.is_file():
                raise ScenarioError(f"{path} is not a file.")
            if path.stat().st_size > self._left_bytes:
                raise _too_large(path)
            data = path.read_bytes()
            for chunk in _chunks(data):
                self._left_bytes -= len(chunk)
                if self._left_bytes < 0:
                    raise _too_large(path)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ScenarioError(
                f"{path} is a damaged gzip file ({error}). Copy it again."
            ) from None
        except OSError as error:
            raise ScenarioError(f"Cannot read {path}: {error.strerror}.") from None
        return _as_unicode(path, data)


def scan(
    path: Path,
    data: bytes,
    visit: Callable[[str, dict[str, str]], None],
    leave: Callable[[str], None] | None = None,
) -> None:
    """Call `visit` with each element's tag and attributes, in constant memory."""

    def check_entity(name: str, _: bool, value: str | None, *__: object) -> None:
        if value is None or "&" in value or len(value) > _LONGEST_ENTITY:
            raise ScenarioError(
                f"{path} declares the XML entity '{name}', which could expand beyond the size "
                f"limit or read other files. Write its value in place of &{name};."
            )

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = visit, leave
    parser.EntityDeclHandler = check_entity
    try:
        for chunk in _chunks(data):
            parser.Parse(chunk, False)
        parser.Parse(b"", True)
    except ScenarioError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise ScenarioError(
            f"{path} is not well-formed XML: {error}. Mend that place, or export the file again."
        ) from None


def parse(data: bytes) -> ElementTree.Element:
    """The whole tree of a file that `scan` has accepted."""
    # As SUMO does, and ElementTree's own parser does not, this takes no notice of namespaces.
    parser, builder = expat.ParserCreate(), ElementTree.TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.ParseFile(_open(data))
    return builder.close()


def rewrite(data: bytes, edit: Callable[[ElementTree.Element], None]) -> bytes:
    root = parse(data)
    edit(root)
    return cast(bytes, ElementTree.tostring(root, encoding="utf-8"))


def _as_unicode(path: Path, data: bytes) -> bytes:
    """Python's XML parser cannot read encodings such as GB2312."""
    declared = re.match(rb"""<\?xml[^>]*encoding=["']([\w-]+)""", _open(data).read(200))
    if not declared or declared[1].lower().startswith(b"utf"):
        return data
    encoding = declared[1].decode()
    try:
        return _open(data).read().decode(encoding).replace(encoding, "UTF-8", 1).encode()
    except (LookupError, UnicodeError):
        raise ScenarioError(
            f"{path} is not {encoding} text, as it claims. Save it as UTF-8."
        ) from None


def _open(data: bytes) -> BinaryIO:
    stream = io.BytesIO(data)
    return cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if data.startswith(GZIP_MAGIC) else stream


def _chunks(data: bytes) -> Iterator[bytes]:
    with _open(data) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            yield chunk


def _too_large(path: Path) -> ScenarioError:
    return ScenarioError(
        f"With {path}, the scenario's files exceed the limit of {SIZE_LIMIT_BYTES / 2**30:g} GiB "
        "uncompressed. Cut the network or the demand down to the area and period of interest."
    )
