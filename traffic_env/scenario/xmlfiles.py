"""This module reads users' XML files safely: gzipped or not, in any encoding, of limited size."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, cast
from xml.etree import ElementTree

from lxml import etree

from traffic_env.errors import ScenarioError

GZIP_MAGIC = b"\x1f\x8b"
SIZE_LIMIT_BYTES = 2 * 2**30
"""The limit on the uncompressed size of all of a scenario's files together."""

_CHUNK_BYTES = 2**20


class SizeLimitedReader:
    """A SizeLimitedReader reads one scenario's files, up to `SIZE_LIMIT_BYTES` in total."""

    def __init__(self) -> None:
        self._left_bytes = SIZE_LIMIT_BYTES

    def read(self, path: Path) -> bytes:
        """Return a file's bytes. An unreadable or oversized file raises a ScenarioError."""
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
        return data


def scan(
    path: Path,
    data: bytes,
    visit: Callable[[str, dict[str, str]], None],
    leave: Callable[[str], None] | None = None,
) -> None:
    """Parse the XML in `data`, calling `visit` as each element opens and `leave` as it closes.

    Both get the tag, and `visit` also the attributes. Memory use is constant. Malformed XML raises
    a ScenarioError that names `path`.
    """
    try:
        _read(data, _ParserTarget(visit, leave))
    except etree.XMLSyntaxError as error:
        raise ScenarioError(
            f"{path} is not well-formed XML: {error.msg}. Fix that place, or export the file again."
        ) from None


def parse(data: bytes) -> ElementTree.Element:
    """Return the whole element tree of a file that `scan` has accepted."""
    builder = ElementTree.TreeBuilder()
    _read(data, _ParserTarget(builder.start, builder.end, builder.data))
    return builder.close()


def find_all(data: bytes, tag: str) -> list[ElementTree.Element]:
    """Return the elements with this tag and their children, without holding the rest in memory."""
    found: list[ElementTree.Element] = []
    is_inside = False

    def visit(name: str, attributes: dict[str, str]) -> None:
        nonlocal is_inside
        if name == tag:
            found.append(ElementTree.Element(name, attributes))
            is_inside = True
        elif is_inside:
            ElementTree.SubElement(found[-1], name, attributes)

    def leave(name: str) -> None:
        nonlocal is_inside
        is_inside = is_inside and name != tag

    _read(data, _ParserTarget(visit, leave))
    return found


def rewrite(data: bytes, edit: Callable[[ElementTree.Element], None]) -> bytes:
    """Parse a file, let `edit` change its tree in place, and return the new bytes."""
    root = parse(data)
    edit(root)
    return cast(bytes, ElementTree.tostring(root, encoding="utf-8"))


class _ParserTarget:
    """A _ParserTarget passes lxml's parse events on, with names as the file writes them.

    lxml expands namespaces, whereas SUMO ignores them.
    """

    def __init__(
        self,
        visit: Callable[[str, dict[str, str]], object],
        leave: Callable[[str], object] | None = None,
        text: Callable[[str], object] | None = None,
    ) -> None:
        self._visit, self._leave = visit, leave
        self._prefixes = {"http://www.w3.org/XML/1998/namespace": "xml"}
        if text:
            self.data = text

    def start(self, tag: str, attributes: Mapping[str, str], declared: Mapping[str, str]) -> None:
        """Pass on an opening tag, with its attributes and namespace declarations as written."""
        if declared:
            self._prefixes |= {uri: prefix for prefix, uri in declared.items() if prefix}
        named = [(self._as_written(k) if k[0] == "{" else k, v) for k, v in attributes.items()]
        # Each declaration goes before the prefix's first use, as SUMO's tools write it.
        for prefix, uri in declared.items():
            uses = (index for index, (key, _) in enumerate(named) if key.startswith(f"{prefix}:"))
            named.insert(next(uses, 0), (f"xmlns:{prefix}" if prefix else "xmlns", uri))
        self._visit(tag.rpartition("}")[2], dict(named))

    def end(self, tag: str) -> None:
        """Call the `leave` callback, if any, with a closing tag's name without its namespace."""
        if self._leave:
            self._leave(tag.rpartition("}")[2])

    def close(self) -> None:
        """Do nothing. lxml calls this method at the end of the file."""

    def _as_written(self, key: str) -> str:
        uri, _, name = key[1:].partition("}")
        return f"{self._prefixes[uri]}:{name}"


def _read(data: bytes, target: Any) -> None:
    """Parse an XML file's bytes, and send each parse event to the lxml parser target `target`.

    lxml refuses entities that would read other files, or expand out of all proportion.
    """
    parser = etree.XMLParser(target=target, resolve_entities=cast(bool, "internal"))
    etree.parse(_open(data), parser)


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
