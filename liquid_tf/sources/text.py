"""Text files, as editors and spreadsheets save them."""

import charset_normalizer

from liquid_tf.base.errors import InputError
from liquid_tf.sources.files import File

# With more candidates, a short file would often be decoded in the wrong one.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(file: File) -> str:
    found = charset_normalizer.from_bytes(file.read_bytes(), cp_isolation=_ENCODINGS, threshold=100)
    if not found:
        raise InputError(f"{file} is not text in a known encoding. Save it as UTF-8.")
    return str(found.best()).replace("\r\n", "\n").replace("\r", "\n")
