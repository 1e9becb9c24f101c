"""Reads annotation files within limits, and decodes them as editors and spreadsheets save them."""

import json
import re
from collections.abc import Callable
from typing import Any

import charset_normalizer
import yaml

from liquid_tf.base.errors import InputError
from liquid_tf.sources.files import File, ZipMember, head

# For one image's annotations, a list of classes or a file of settings.
SMALL_FILE = 4 << 20
# For a file that describes a whole dataset. LVIS's has 1.1 GB, and Open Images' 2.3 GB.
LARGE_FILE = 4 << 30
MOST_DEPTH = 32  # Of nested values in YAML, XML and features.

# A zip file makes real annotations 4 to 30 times smaller. Small members are exempt.
_MOST_EXPANSION, _EXEMPT_BYTES = 100, 256 << 10
# With more candidates, a short file would often be decoded in the wrong one.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Other scripts, read as Windows-1252, give words with no plain letter, or Shift JIS's lead bytes.
_GARBLED = re.compile(
    r"(?<![A-Za-z\x80-\uffff])[^\0-\x7f]{2}(?![A-Za-z])|[^\0-\x7f]{4}|[\u0192\u201a]"
)
_YAML_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MOST_YAML_VALUES = 250_000  # With aliases expanded. ImageNet-21k's names make 44,000.
ENCODING_HINT = 'Save it as UTF-8, or name its encoding, as in encoding="gbk" or encoding="cp1251".'


def read_limited(file: File, limit: int) -> bytes:
    try:
        size = file.stat()[0]
        if size > limit:
            raise InputError(
                f"{file} has {size} bytes, past the limit of {limit >> 20} MiB for such a file."
            )
        packed = file.compressed_size if isinstance(file, ZipMember) else size
        if size > max(_EXEMPT_BYTES, _MOST_EXPANSION * packed):
            raise InputError(
                f"{file} unpacks from {packed} to {size} bytes, past the limit of "
                f"{_MOST_EXPANSION} times for an annotation file. If you trust it, unpack it first."
            )
        return file.read_bytes()
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{file} cannot be read: {error.strerror or 'it is gone'}.") from None


def read_text(file: File, encoding: str | None, limit: int = SMALL_FILE) -> str:
    data = read_limited(file, limit)
    if encoding:
        try:
            text = data.decode(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{file} does not fit encoding={encoding!r}: {error}") from None
    else:
        # At its default threshold, the library takes Chinese labels in UTF-8 for Windows-1252.
        matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=100)
        found = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
        if found is None or (found.encoding == "cp1252" and _GARBLED.search(str(found))):
            raise InputError(f"{file} is not in UTF-8, UTF-16 or Windows-1252. {ENCODING_HINT}")
        text = str(found)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def first_lines(file: File, encoding: str | None, size: int) -> list[str]:
    """The whole lines among the first bytes. They only serve to recognise the file."""
    data = head(file, size)
    lines = data.decode(encoding or json.detect_encoding(data), "replace").splitlines()
    return lines[:-1] if len(data) == size and len(lines) > 1 else lines


def parse_json(
    content: str | bytes, where: object, hook: Callable[[Any], Any] | None = None
) -> Any:
    try:
        return json.loads(content, object_hook=hook)
    except UnicodeError:
        raise InputError(f"{where} is not in UTF-8 or UTF-16. {ENCODING_HINT}") from None
    except RecursionError:
        raise InputError(f"{where} is nested too deeply to be read as JSON.") from None
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}") from None


def _check_yaml_size(text: str, file: File) -> None:
    """Counts the values that a YAML file stands for, without building them."""
    sizes: dict[str | None, int] = {}  # Of what each anchor names.
    opened, total = [], 0
    for event in yaml.parse(text, _YAML_LOADER):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 64
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if total > _MOST_YAML_VALUES or len(opened) > MOST_DEPTH:
            raise InputError(
                f"{file} is past the limit of {_MOST_YAML_VALUES} values, with its aliases "
                f"expanded, and {MOST_DEPTH} levels."
            )


def parse_yaml(text: str, file: File) -> Any:
    """Every value stays text, so that the classes "no" and "007" keep their names."""
    try:
        _check_yaml_size(text, file)
        return yaml.load(text, _YAML_LOADER)
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {error}") from None
