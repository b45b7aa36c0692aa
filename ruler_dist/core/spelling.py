"""How labels, categories and headers are matched by their text."""

import re
import unicodedata
from decimal import Decimal


def spell(value: object) -> str:
    """The text by which a label or category is matched, so that 1, 1.0 and "1" are one value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Decimal):
        return spell(int(value) if value == value.to_integral_value() else float(value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def fold(text: str) -> str:
    """``text`` without what people vary freely: letter case, spaces and a closing full stop."""
    return (
        " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
        or text.strip()
    )


def words(name: str) -> list[str]:
    """Both ``home_zip`` and ``homeZip`` as "home" and "zip"."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
