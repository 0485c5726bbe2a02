"""Decoding of the text files that users write: settings, tables and wavelength lists."""

import re

from charset_normalizer import from_bytes

# In order of precedence: bytes that are valid UTF-8 are nearly always valid Windows-1252 too.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Control characters that text does not contain, and a UTF-8 byte order mark that was decoded as Windows-1252.
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x19]|^ï»¿")


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 with a byte order mark, or Windows-1252.

    Args:
        content: The bytes of a whole file.

    Returns:
        The text, with `\\n` line endings and without a byte order mark or a DOS end-of-file character.

    Raises:
        UnicodeError: `content` is binary data, or is invalid in all three encodings.
    """
    # The library's scores are tuned for prose, and would reject a short table of symbols such as µ and °.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or _NOT_TEXT.search(text := str(match)):
        raise UnicodeError("the content is not text in UTF-8, Windows-1252 or UTF-16 with a byte order mark")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").removesuffix("\x1a")
