"""Showing text that came from a model or a file."""

import unicodedata


def as_text(text: str) -> str:
    """With an escape for each character that a terminal would obey, or that would start a line of a log."""
    if text.isprintable():
        return text
    return "".join(char if _is_harmless(char) else char.encode("unicode_escape").decode() for char in text)


def _is_harmless(char: str) -> bool:
    """Wide and non-breaking spaces, and the joiners of Persian and of emoji, are ordinary text."""
    return char.isprintable() or unicodedata.category(char) == "Zs" or char in "\u200c\u200d"
