"""Caseless comparison of text in any script. SQLite's own folds only ASCII letters."""

import unicodedata


def fold_case(text: str) -> str:
    """Return a form of `text` that is equal for all its variants in case, width and Unicode composition."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
