"""Dates and times as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal

from loops_agent.tables.numbers import Ambiguous

_NAMES = (
    "january januar janvier enero jänner",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_CLOCK = (
    r"(\d\d?)(?::(\d\d)(?::(\d\d)([.,]\d{1,9})?)?|(?= ?[ap]))(?: ?([ap])\.?m\.?)? ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
_TIME = re.compile(_CLOCK)
_DURATION = re.compile(r"(-?)(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d{1,9})?))?", re.ASCII)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_PART = r"(\d{1,4}|[^\W\d]{3,10})(?:st|nd|rd|th)?"
_STAMP = re.compile(rf"{_WEEKDAY}{_PART}([-/., ]{{1,2}}){_PART}[-/., ]{{1,2}}(\d{{1,4}})\.?(?:(?:t|,? )(.+))?")
_COMPACT = re.compile(r"(\d{4})()(\d\d)(\d\d)(?:[t ](.+))?")
_LAST_SHORT_YEAR = 68  # 68 is 2068 and 69 is 1969, as in POSIX


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text[:200]).lower().split())


def _month(word: str) -> int:
    found = [n for n, names in enumerate(_NAMES, 1) if any(name.startswith(word) for name in names.split())]
    return found[0] if len(found) == 1 else 0


def _readings(text: str) -> tuple[dict[str, date], str | None, bool]:
    """The possible days by order, the time of day, and whether the spelling is one that always starts with the day."""
    if not (match := _STAMP.fullmatch(text) or _COMPACT.fullmatch(text)):
        return {}, None, False
    first, separator, second, third, clock = match.groups()
    orders: tuple[str, ...] = ("dmy", "mdy", "ymd") if len(third) <= 2 else ("dmy", "mdy")
    if first.isalpha():
        orders = ("mdy",)
    elif len(first) == 4:
        orders = ("ymd",)
    found = {}
    for order in orders:
        part = dict(zip(order, (first, second, third), strict=True))
        try:
            year = int(part["y"])
            if len(part["y"]) == 2:
                year += 2000 if year <= _LAST_SHORT_YEAR else 1900
            if len(part["y"]) in (2, 4):
                found[order] = date(year, _month(part["m"]) if part["m"].isalpha() else int(part["m"]), int(part["d"]))
        except ValueError:
            continue
    if len(first) <= 2 and (separator == "/" or second.isalpha()) and len(found) > 1 and "ymd" in found:
        found["ymd!"] = found.pop("ymd")  # too rare to cast doubt on the others, so only the setting chooses it
    return found, clock, separator.startswith(".")


def evidence(text: str) -> str | None:
    """The order, if *text* starts with a short number and is a date in only one."""
    if not re.match(r"\s*\d\d?[-/.]\d", text):
        return None
    orders = [order for order in _readings(_plain(text))[0] if order != "ymd!"]
    return orders[0] if len(orders) == 1 else None


def parse_time(text: str) -> time:
    try:
        if not (match := _TIME.fullmatch(_plain(text))):
            raise ValueError
        hour, minute, second, fraction, half, offset = match.groups("")
        if half and not 1 <= int(hour) <= 12:
            raise ValueError
        hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
        offset = "Z" if offset.isalpha() else offset
        return time.fromisoformat(f"{hours:02}:{minute or '00'}:{second or '00'}{fraction}{offset}")
    except ValueError:
        raise ValueError("is not a time of day") from None


def parse(text: str, order: str, settle: Callable[[], str | None]) -> datetime:
    """*order* is the setting. If that is `auto` and *text* has several readings, *settle* is asked."""
    found, clock, dotted = _readings(_plain(text))
    rare = found.pop("ymd!", None)
    if order == "ymd" and rare:
        found = {order: rare}
    elif order != "auto" and re.match(r"\s*\d\d?[-/. ]+\d", text):
        found = {order: found[order]} if order in found else {}
    if not found:
        if re.fullmatch(r"\d{5}(?:[.,]\d+)?", text.strip()):
            raise ValueError("is not a date. If it is a spreadsheet's day number, format the column as a date")
        raise ValueError("is not a date" + ("" if order == "auto" else f" in the order {order}"))
    days = sorted(set(found.values()))
    if len(days) > 1:
        chosen = settle() or ("dmy" if dotted else None)
        if chosen not in found:
            raise Ambiguous(
                f"can mean {' or '.join(map(str, days))}, and the other dates do not settle it. "
                'Set date_order = "dmy" or "mdy" (--date-order)'
            )
        days = [found[chosen]]
    try:
        return datetime.combine(days[0], parse_time(clock) if clock else time())
    except ValueError:
        raise ValueError("has no valid time of day") from None


def as_time(span: timedelta) -> time | str:
    """A time of day if *span* can be one, else a text such as `37:30:00` or `-00:00:01.500000`."""
    hours, rest = divmod(abs(span), timedelta(hours=1))
    if span >= timedelta() and hours < 24:
        return (datetime.min + span).time()
    return f"{'-' * (span < timedelta())}{hours:02}{(datetime.min + rest).time().isoformat()[2:]}"


def parse_duration(text: str, scale: int) -> time | str | None:
    """`as_time` of hours, minutes and seconds, rounded to *scale* digits; `None` if *text* is something else."""
    if not (match := _DURATION.fullmatch(text.strip())):
        return None
    seconds = float(Decimal(match[4] or 0).quantize(Decimal(1).scaleb(-scale), ROUND_HALF_UP))
    span = timedelta(hours=int(match[2]), minutes=int(match[3]), seconds=seconds)
    return as_time(-span if match[1] else span)
