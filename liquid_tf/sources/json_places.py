"""Where the items of a JSON file's list begin, for messages. `json` itself keeps no positions."""

import json
import re

_BETWEEN = re.compile(r"[\s,:]*")


def _offsets(text: str, key: str) -> list[int]:
    decoder, found = json.JSONDecoder(), list[int]()

    def next_token(at: int) -> int:
        return _BETWEEN.match(text, at).end()  # type: ignore[union-attr]

    at = next_token(text.index("{") + 1)
    while text[at] != "}":
        name, at = decoder.raw_decode(text, at)
        at = next_token(at)
        if name == key and text[at] == "[":
            found, at = [], next_token(at + 1)
            while text[at] != "]":
                found.append(at)
                at = next_token(decoder.raw_decode(text, at)[1])
            at = next_token(at + 1)
        else:
            at = next_token(decoder.raw_decode(text, at)[1])
    return found


def places_of_items(data: bytes, key: str) -> list[tuple[int, int]]:
    """The line and column, from 1, of each item in the list `key` of a valid JSON object."""
    text = data.decode(json.detect_encoding(data), "surrogatepass")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    places, line, line_start, last = [], 1, 0, 0
    for offset in _offsets(text, key):
        line += text.count("\n", last, offset)
        line_start, last = text.rfind("\n", last, offset) + 1 or line_start, offset
        places.append((line, offset - line_start + 1))
    return places
