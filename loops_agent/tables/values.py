"""Brings values into the type of the target's column, so that equal ones compare as equal."""

import math
import re
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from itertools import repeat
from typing import Any
from uuid import UUID

from loops_agent.tables import dates
from loops_agent.tables.forms import EXACT, NAN, Json, as_text, shown
from loops_agent.tables.numbers import Ambiguous
from loops_agent.tables.spelling import Spelling
from loops_agent.tables.store import Column

_YES = ("true", "t", "yes", "y", "1", "1.0", "-1", "on", "x", "wahr", "ja", "vrai", "oui", "verdadero", "sí")
_NO = ("false", "f", "no", "n", "0", "0.0", "off", "falsch", "nein", "faux", "non", "falso")
_BOOLEANS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_NULLS = ("", "null", "\\n")  # in columns that are not text
_EITHER = re.compile(r"\.[0-9]{3}\n")
_NOT_PLAIN = re.compile(r"[^0-9.\n-]")
_ISO_DATE = re.compile(r"0000-00-00")
_ISO_MOMENT = re.compile(r"0000-00-00[T ]00:00(:00(\.0{1,9})?)?(Z|[+-]00(:?00)?)?")
_ZEROS = str.maketrans("123456789", "0" * 9)
_NONE = type(None)
_PLAIN = {int, float, str, bytes}


def _all_like(values: Sequence[str], shape: re.Pattern[str]) -> bool:
    """Whether each has the *shape*, with 0 for any digit. `fromisoformat` alone takes far more than ISO dates."""
    shapes = "\n".join(values).translate(_ZEROS).split("\n")
    return len(shapes) == len(values) and all(map(shape.fullmatch, set(shapes)))


class BadValue(Exception):
    def __init__(self, index: int, why: str) -> None:
        self.index, self.why = index, why


class Converter:
    """For the values of the column *name* of one table, which end up in or are compared with *column*.

    With *blank*, NULL is an empty text in text columns. *lenient* keeps a bad value as it is, which then differs from
    every good one; that is for values that are at the target already, or that go to a target without types.
    """

    def __init__(
        self, column: Column, name: str, spelling: Spelling, zone: tzinfo, *, blank: bool, lenient: bool, key: bool
    ) -> None:
        self._column, self._name, self._spelling, self._zone = column, name, spelling, zone
        self._blank, self._lenient, self._key = blank, lenient, key
        self._kind = "text" if column.kind == "any" and blank else column.kind
        self._textual = spelling.table.textual
        self._convert: Callable[[Any], Any] = getattr(self, f"_{self._kind}")
        self._step = None if column.scale is None else Decimal(1).scaleb(-column.scale)

    def __call__(self, values: Sequence[Any]) -> Sequence[Any]:
        """Raises `BadValue`."""
        try:
            converted = self._quickly(values)
        except (ValueError, ArithmeticError):
            converted = None
        if converted is None:
            converted = self._one_by_one(values)
        if not (restate := self._column.restate) or (self._lenient and not self._textual):
            return converted
        with suppress(ValueError):
            return restate(converted)
        for index, value in enumerate(converted):
            try:
                restate([value])
            except ValueError as error:
                raise BadValue(index, f"{shown(values[index])} {error}") from None
        return restate(converted)

    def _quickly(self, values: Sequence[Any]) -> Sequence[Any] | None:
        """Clean values, with no Python code for each. `None` if they need a closer look."""
        column, kind = self._column, self._kind
        types = {str} if self._textual else set(map(type, values))
        gaps = _NONE in types
        types.discard(_NONE)
        if kind == "text" and types <= {str} and not column.padded:
            if column.length and max(map(len, filter(None, values)), default=0) > column.length:
                return None
            return [value or "" for value in values] if gaps and self._blank else values
        if kind == "text" and not types and self._blank:
            return [""] * len(values)
        if not types or (kind == "any" and types <= _PLAIN):
            return values
        gaps = gaps or (types == {str} and "" in values)
        present = [value for value in values if value is not None and value != ""] if gaps else values
        if len(types) > 1 and not (types == {int, float} and kind == "decimal"):
            return None
        if not present or (converted := self._clean(present, types.pop())) is None:
            return None
        if not gaps:
            return converted
        rest = iter(converted)
        return [None if value is None or value == "" else next(rest) for value in values]

    def _clean(self, values: Sequence[Any], given: type) -> Sequence[Any] | None:
        column, kind = self._column, self._kind
        if given is str and kind in ("integer", "decimal", "float"):
            joined, sign = "\n".join(values) + "\n", self._spelling.table.decimal
            if _NOT_PLAIN.search(joined) or (sign == "comma" and "." in joined):
                return None
            doubtful = sign == "auto" and _EITHER.search(joined)
            if doubtful and self._spelling.decimal_sign(self._name, "point", False) != "point":
                return None
        if kind == "integer" and given in (str, int):
            whole = values if given is int else list(map(int, values))
            return whole if self._fits(min(whole)) and self._fits(max(whole)) else None
        if kind == "decimal" and given in (str, int, float, Decimal):
            exact = values if given is Decimal else list(map(Decimal, values if given is str else map(repr, values)))
            if not all(map(Decimal.is_finite, exact)):
                return None
            if self._step is not None:
                exact = list(map(EXACT.quantize, exact, repeat(self._step)))
            return exact if self._has_room(min(exact)) and self._has_room(max(exact)) else None
        if kind == "float" and given in (str, float) and column.bits != 32:
            real = values if given is float else list(map(float, values))
            return real if math.isfinite(sum(real)) else None
        if kind == "date" and given is str:
            return list(map(date.fromisoformat, values)) if _all_like(values, _ISO_DATE) else None
        if kind == "datetime" and given in (str, datetime) and not column.zoned and column.scale in (None, 6):
            if given is str and not _all_like(values, _ISO_MOMENT):
                return None
            moments = values if given is datetime else list(map(datetime.fromisoformat, values))
            return None if any(moment.tzinfo for moment in moments) else moments
        return values if (kind, given) in (("date", date), ("boolean", bool), ("uuid", UUID)) else None

    def _one_by_one(self, values: Sequence[Any]) -> list[Any]:
        known: dict[Any, Any] = {}
        converted = []
        for index, value in enumerate(values):
            if type(value) not in (str, int):  # 1, 1.0 and True would be one key
                converted.append(self._one(index, value))
            elif value in known:
                converted.append(known[value])
            else:
                converted.append(known.setdefault(value, self._one(index, value)))
        return converted

    def _one(self, index: int, value: Any) -> Any:
        if self._kind != "text" and (value is None or (isinstance(value, str) and self._is_null(value))):
            return None
        try:
            return self._convert(value)
        except (ValueError, ArithmeticError) as error:
            if self._lenient and not (isinstance(error, Ambiguous) and self._key):
                return as_text(value) if self._blank else value
            why = str(error) if isinstance(error, ValueError) else "is out of range"
            raise BadValue(index, f"{shown(value)} {why}") from None

    def _is_null(self, text: str) -> bool:
        if self._kind == "any":
            return False
        return not text.strip() if self._kind in ("json", "other", "binary") else text.strip().lower() in _NULLS

    def _text(self, value: Any) -> str | None:
        if value is None and not self._blank:
            return None
        text = as_text(value).rstrip(" ") if self._column.padded else as_text(value)
        if self._column.length and len(text) > self._column.length:
            raise ValueError(f"has {len(text):,} characters; the column holds {self._column.length:,}")
        return text

    def _other(self, value: Any) -> str:
        return as_text(value)

    def _number(self, value: Any) -> Decimal:
        if isinstance(value, str):
            number = self._spelling.number(self._name, value, self._kind == "integer")
            is_cut = number.is_finite() and number.adjusted() >= 11 and int(number.as_tuple().exponent) > 0
            if is_cut and (self._kind != "float" or self._key):
                raise ValueError("has lost its last digits, probably in a spreadsheet. Format the column as text there")
            return number
        if not isinstance(value, int | float | Decimal):
            raise ValueError("is not a number")
        return Decimal(repr(value) if isinstance(value, float) else value)

    def _fits(self, number: int) -> bool:
        bits = self._column.bits
        lowest = 0 if self._column.unsigned or not bits else -(1 << bits - 1)
        return not bits or lowest <= number < lowest + (1 << bits)

    def _has_room(self, number: Decimal) -> bool:
        column = self._column
        return not (column.precision and number) or number.adjusted() < column.precision - (column.scale or 0)

    def _integer(self, value: Any) -> int:
        number = self._number(value)
        if not number.is_finite() or number != number.to_integral_value():
            raise ValueError("is not a whole number")
        if number.adjusted() > 1000 or not self._fits(int(number)):
            raise ValueError("is too large for the column")
        return int(number)

    def _decimal(self, value: Any) -> Decimal | str:
        number = self._number(value)
        if number.is_nan():
            return NAN
        if self._step is not None:
            number = EXACT.quantize(number, self._step)
        if not self._has_room(number):
            raise ValueError("is too large for the column")
        return number

    def _float(self, value: Any) -> float | str:
        number = self._number(value)
        if number.is_nan():
            return NAN
        real = float(number)
        if self._column.bits == 32:
            single = struct.pack("<f", real)
            spellings = (float(f"{struct.unpack('<f', single)[0]:.{digits}g}") for digits in range(6, 10))
            real = next(each for each in spellings if _single(each) == single)
        if math.isinf(real) and number.is_finite():
            raise OverflowError
        return real

    def _boolean(self, value: Any) -> bool:
        if (found := _BOOLEANS.get(as_text(value).strip().lower())) is None:
            raise ValueError("is neither true nor false")
        return found

    def _moment(self, value: Any) -> datetime:
        if isinstance(value, str):
            with suppress(ValueError):
                if _all_like([value], _ISO_MOMENT):
                    return datetime.fromisoformat(value)
            return self._spelling.moment(self._name, value)
        if not isinstance(value, date):
            raise ValueError("is not a date")
        return value if isinstance(value, datetime) else datetime.combine(value, time())

    def _date(self, value: Any) -> date:
        if (moment := self._moment(value)).time() != time():
            raise ValueError("has a time of day, which the column would lose")
        return moment.date()

    def _datetime(self, value: Any) -> datetime:
        moment, zoned = self._rounded(self._moment(value)), self._column.zoned
        if zoned:
            return (moment if moment.tzinfo else moment.replace(tzinfo=self._zone)).astimezone(UTC)
        if zoned is None or not moment.tzinfo:
            return moment
        return moment.astimezone(self._zone).replace(tzinfo=None, fold=0)

    def _rounded(self, moment: datetime) -> datetime:
        if (scale := self._column.scale) is None or scale >= 6:
            return moment
        unit = 10 ** (6 - scale)
        return moment + timedelta(microseconds=(moment.microsecond + unit // 2) // unit * unit - moment.microsecond)

    def _time(self, value: Any) -> time | str:
        if self._column.durations and (span := dates.parse_duration(as_text(value), self._column.scale or 0)):
            return span
        clock = value if isinstance(value, time) else dates.parse_time(as_text(value))
        if clock.tzinfo and self._column.zoned is False:
            raise ValueError("has an offset, which the column would lose")
        return self._rounded(datetime.combine(date.min, clock)).timetz()

    def _uuid(self, value: Any) -> UUID:
        try:
            return UUID(bytes=value) if isinstance(value, bytes) else UUID(as_text(value).strip())
        except ValueError:
            raise ValueError("is not a UUID") from None

    def _json(self, value: Any) -> Json:
        try:
            (text := Json(as_text(value))).meaning()
        except (ValueError, RecursionError):
            raise ValueError("is not JSON") from None
        return text

    def _binary(self, value: Any) -> bytes:
        if isinstance(value, bytes | memoryview):
            return bytes(value)
        text = as_text(value)
        return (
            bytes.fromhex(text[2:]) if re.fullmatch(r"\\x[0-9a-fA-F]*", text) and not len(text) % 2 else text.encode()
        )

    def _any(self, value: Any) -> Any:
        if isinstance(value, bool):
            return int(value)
        return value if type(value) in _PLAIN else as_text(value)


def _single(number: float) -> bytes | None:
    try:
        return struct.pack("<f", number)
    except OverflowError:
        return None
