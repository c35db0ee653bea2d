"""From bytes to text."""

from charset_normalizer import CharsetMatch, from_bytes


def decode(content: bytes) -> CharsetMatch | None:
    """As UTF-8, UTF-16 or cp1252. Given more code pages to choose from, detection garbles cp1252."""
    encodings = ["utf_16", "utf_16_le", "utf_16_be"] if 0 in content else ["utf_8", "cp1252"]
    return from_bytes(content, cp_isolation=encodings, threshold=0.5).best()
