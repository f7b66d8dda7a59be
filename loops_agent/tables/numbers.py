"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

_CURRENCY = "$€£¥₹"
_SHAPE = re.compile(r"([+-]?)([0-9.,' ]*[0-9][.,]?)(e[+-]?[0-9]{1,4})?")
_EITHER = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = r"[1-9][0-9]{{0,2}}(?:{0}[0-9]{{3}})+|[1-9][0-9]?(?:{0}[0-9]{{2}})+{0}[0-9]{{3}}"  # the second is Indian
_READINGS = {
    sign: re.compile(rf"([0-9]*|{_GROUPED.format(f'[{other} ]')})(?:[{own}]([0-9]*))?")
    for sign, own, other in (("point", ".", ",'"), ("comma", ",", ".'"))
}
_SPECIAL = {"nan", "inf", "-inf", "+inf", "infinity", "-infinity", "+infinity"}
_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'"})


class Ambiguous(ValueError):
    """The value has two readings, and a setting must decide."""


def _parts(text: str) -> tuple[str, str, str] | None:
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS).lower().strip(_CURRENCY + " \t\r\n")
    if text[:1] == "(" and text[-1:] == ")":
        text = "-" + text[1:-1]
    elif text[-1:] == "-":
        text = "-" + text[:-1]
    if text[:1] == "-":
        text = "-" + text[1:].strip(_CURRENCY + " ")
    match = _SHAPE.fullmatch(text) if len(text) < 2000 else None
    return (match[1], match[2], match[3] or "") if match else None


def evidence(text: str) -> str | None:
    """The decimal sign, if *text* is a number with only one of them."""
    if ("," in text or "." in text) and (parts := _parts(text)):
        signs = [sign for sign, reading in _READINGS.items() if reading.fullmatch(parts[1])]
        return signs[0] if len(signs) == 1 else None
    return None


def parse(text: str, sign: str, settle: Callable[[str], str | None]) -> Decimal:
    """*sign* is the setting. If that is `auto` and *text* has two readings, *settle* gets the sign that it holds."""
    if text.strip().lower() in _SPECIAL:
        return Decimal(text)
    if not (parts := _parts(text)):
        raise ValueError("is not a number")
    minus, digits, exponent = parts
    signs = ["point", "comma"] if sign == "auto" else [sign]
    if exponent and sign == "auto":
        signs = ["comma" if "," in digits else "point"]
    elif sign == "auto" and _EITHER.fullmatch(digits):
        if not (settled := settle("comma" if "," in digits else "point")):
            raise Ambiguous(
                f"can mean {digits[:-4]}{digits[-3:]} or a fraction, and the other numbers do not settle it. "
                'Set decimal = "point" or "comma" (--decimal)'
            )
        signs = [settled]
    for each in signs:
        if match := _READINGS[each].fullmatch(digits):
            return Decimal(f"{minus}{re.sub('[^0-9]', '', match[1]) or 0}.{match[2] or ''}{exponent}")
    raise ValueError("is not a number" + ("" if sign == "auto" else f" with a decimal {sign}"))
