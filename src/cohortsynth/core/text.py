"""From bytes to text."""

from charset_normalizer import CharsetMatch, from_bytes


def decode(content: bytes) -> CharsetMatch | None:
    """As UTF-8, UTF-16 or cp1252. Given more code pages to choose from, detection garbles cp1252."""
    return from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=0.5).best()
