"""Columns that name people or hold their words. No feature is made of one, so none is stored.

A category has values that people share, however many: a postcode is one. A person may have
several rows, so values that repeat can still be identifiers, which their look or name gives away.
"""

import re

from ruler_dist.core.spelling import spell, words
from ruler_dist.data.inference.profile import Column

# So few values may all differ by chance, and are no identifier.
_FEW_VALUES = 20
_POSTCODE = r"zip(code|\d)?|post(al)? ?code|postal|plz|fips|tract"
_PLACE = re.compile(
    rf"\b({_POSTCODE}|district|region|county|city|town|state|area|zone|ward|borough"
    r"|neighbou?rhood|branch|school)\b"
)
_PERSON = (
    r"(customer|cust|client|user|patient|applicant|person|member|employee|student|borrower"
    r"|candidate|respondent|owner|holder|account|policy|case|claim|passport|licen[cs]e|card) ?"
)
# The patterns are for a column's name as words in lower case.
_NAMES_PEOPLE = re.compile(
    rf"{_PERSON}(id|no|nr|num|number|key|ref|name)?|name|first|last"
    r"|(.* )?((first|last|full|given|family|middle|maiden|sur|fore|nick) ?name|[fl]name)"
    r"|(.* )?(e ?mail|mail|phone|telephone|mobile|address|ssn|iban|ip)( (address|no|number|\d))?"
)
_NAMES_WORDS = re.compile(r"(.* )?(notes?|comments?|remarks?|message|feedback)")
_NAMES_KEYS = re.compile(r"(.* )?(id|uuid|guid)|(row |record )?index|unnamed.*")
_PERSONAL_VALUE = re.compile(
    r"[^\s@]+@[^\s@]+\.\w{2,}"  # An e-mail address
    r"|[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}-?[0-9a-f]{4}-?[0-9a-f]{12}"  # A UUID or a hash
    r"|\b\d{3}-\d\d-\d{4}\b"  # A social security number
    r"|\(?\b\d{3}\)?[ .-]\d{3}[.-]\d{4}\b|^\+\d[\d ()-]{8,}$"  # A phone number
    r"|\b[a-z]{2}\d\d ?[a-z\d]{4}( ?\d{4}){2,}",  # An IBAN
    re.IGNORECASE,
)


def names_a_place(name: str) -> bool:
    return _PLACE.search(" ".join(words(name))) is not None


def reason_it_is_personal(column: Column, *, is_text: bool) -> str | None:
    """Why a column is taken for identifiers or for free text, if it is.

    One that is not ``is_text`` holds numbers, though some may be oddly written.
    """
    name, counts = " ".join(words(column.name)), column.counts
    singles = [value for value, count in counts.items() if count == 1]
    if column.not_a_number is not None:
        personal = sum(bool(_PERSONAL_VALUE.search(spell(value))) for value in counts)
        if personal >= min(3, len(counts) / 2):
            return "it is an identifier"
    if not is_text and _has_fractions(column):
        return None
    if names_a_place(column.name) and not _NAMES_PEOPLE.fullmatch(name):
        if len(singles) < 0.9 * counts.total() or len(counts) <= _FEW_VALUES:
            return None
        if is_text:  # A number, such as an area or a county's income, is a measure of the place.
            return "it is an identifier, with a different value in most rows"
    is_varied = len(counts) > _FEW_VALUES or 2 * len(singles) > counts.total()
    if _NAMES_PEOPLE.fullmatch(name) and is_varied and (is_text or _may_be_codes(column)):
        return "it is an identifier"
    if _NAMES_KEYS.fullmatch(name) and len(counts) > min(5 * _FEW_VALUES, counts.total() / 2):
        return "it is an identifier"
    if not is_text:
        return "it is an identifier" if _is_serial(column) else None
    if _is_free_text(column, singles) or (_NAMES_WORDS.fullmatch(name) and (singles or is_varied)):
        return "it is free text"
    if len(counts) > _FEW_VALUES and len(singles) > min(counts.total() / 4, 0.8 * len(counts)):
        return "it is an identifier, with many values that only one row has"
    return None


def _is_free_text(column: Column, singles: list[object]) -> bool:
    """Sentences, of which each is in few rows. Many rows may have a stock phrase or none."""
    counts = column.counts
    if len(counts) > _FEW_VALUES and len(counts) > counts.total() / 10:
        sentences = list(counts)
    elif len(singles) >= max(5, len(counts) / 2):
        sentences = singles
    else:
        return False
    return sum(len(spell(each).split()) for each in sentences) >= 4 * len(sentences)


def _may_be_codes(column: Column) -> bool:
    """A number called ``claim`` may be an amount. Codes are dense, or all of one length."""
    is_dense = (
        column.high - column.low < 2 * len(column.counts) and len(column.counts) > 5 * _FEW_VALUES
    )
    if column.not_a_number is not None:
        return True
    return is_dense or (column.low >= 1000 and _has_one_length(column))


def _has_fractions(column: Column) -> bool:
    if column.not_a_number is not None:
        return any(re.search(r"\d\.\d", spell(value)) for value in column.counts)
    return not column.whole


def _has_one_length(column: Column) -> bool:
    return len(f"{column.low:.0f}") == len(f"{column.high:.0f}")


def _is_serial(column: Column) -> bool:
    """Whole numbers that count the rows, or long codes that hardly repeat."""
    counts = column.counts
    if column.not_a_number is not None or not column.whole or len(counts) <= _FEW_VALUES:
        return False
    if column.low >= 1e7 and _has_one_length(column):
        return len(counts) > 0.95 * counts.total()
    return max(counts.values()) == 1 and column.high - column.low < 2 * (
        column.rows - column.blanks
    )
