"""The ways of reading English numbers aloud. Each function returns phrases, the most usual first."""

import calendar
import re

NUMBER_PATTERN = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+"
MAX_NUMBER_DIGITS = 12  # longer numbers are read digit by digit
CURRENCIES = {"$": ("dollar", "cents"), "£": ("pound", "pence"), "€": ("euro", "cents")}


def _spell_number(number: int | str, form: str = "cardinal") -> str:
    from num2words import num2words

    return num2words(int(number), to=form)


def verbalize_digits(digits: str) -> list[str]:
    phrase = " ".join(map(_spell_number, digits))
    return [phrase, phrase.replace("zero", "oh")]


def verbalize_number(number: str, is_quantity: bool = False) -> list[str]:
    """Read a match of NUMBER_PATTERN. Unless it `is_quantity`, it may also be a year, a house number or a code."""
    whole, _, decimals = number.partition(".")
    digits = whole.replace(",", "")
    if decimals:
        heads = verbalize_number(whole, True) if digits.strip("0") else ["zero", "", "oh", "nought"]
        return [
            f"{head} point {tail}" for head in (heads if whole else ["", "zero"]) for tail in verbalize_digits(decimals)
        ]
    if len(digits) > MAX_NUMBER_DIGITS:
        return verbalize_digits(digits)
    cardinal = _spell_number(digits)
    phrases = [cardinal, cardinal.replace(" and ", " ")]
    phrases += [re.sub("^one (?=hundred|thousand|[mb]illion)", "a ", phrase) for phrase in phrases]
    if len(digits) == 4 and digits[1] != "0":
        hundreds = f"{_spell_number(digits[:2])} hundred"
        phrases += [f"{hundreds} {link} {_spell_number(digits[2:])}" for link in ("and", "") if int(digits[2:])] or [
            hundreds
        ]
    if is_quantity or digits != whole:
        return phrases
    if digits[0] == "0":
        return [*verbalize_digits(digits), cardinal]
    pairs = [f"{_spell_number(digits[:-2])} {_verbalize_pair(digits[-2:])}"] if len(digits) in (3, 4) else []
    is_year = re.fullmatch("1[1-9]..|20[1-9].", digits)
    return [*(pairs if is_year else []), *phrases, *pairs, *verbalize_digits(digits)]


def _verbalize_pair(digits: str) -> str:
    """Read the last two digits of a year or a clock time."""
    return "hundred" if digits == "00" else "oh " * (digits[0] == "0") + _spell_number(digits)


def verbalize_ordinal(digits: str) -> list[str]:
    ordinal = _spell_number(digits, "ordinal")
    return [ordinal, f"the {ordinal}", f"{ordinal} of", f"the {ordinal} of"]  # as in a date


def verbalize_money(symbol: str, number: str) -> list[str]:
    unit, subunit = CURRENCIES[symbol]
    whole, _, decimals = number.partition(".")
    if len(decimals) != 2:
        names = [unit] if number == "1" else [f"{unit}s", unit, ""]
        phrases = [f"{amount} {name}" for name in names for amount in verbalize_number(number, True)]
        return phrases + [f"a {unit}"] * (number == "1")
    if not int(decimals):
        return verbalize_money(symbol, whole or "0")
    cents = _spell_number(decimals)
    if not whole.strip("0"):
        return [f"{cents} {subunit}", cents]
    amounts = verbalize_number(whole, True)
    unit += "s" * (whole != "1")
    endings = f"{unit} {cents}", f"{unit} and {cents} {subunit}", f"{unit} {cents} {subunit}", _verbalize_pair(decimals)
    return [f"{amount} {ending}" for ending in endings for amount in amounts]


def verbalize_time(hours: str, minutes: str) -> list[str]:
    """Read a clock time, of a 12-hour or a 24-hour clock."""
    hour, next_hour = (_spell_number((int(hours) + step - 1) % 12 + 1) for step in (0, 1))
    written_hour = _verbalize_pair(hours) if len(hours) == 2 and int(hours) else _spell_number(hours)
    literal = f"{written_hour} {_verbalize_pair(minutes)}"
    if not (count := int(minutes)):
        return [f"{hour} o'clock", hour, literal, *{0: ["midnight"], 12: ["noon"]}.get(int(hours) % 24, [])]
    distance = min(count, 60 - count)
    amounts = {15: ["quarter", "a quarter"], 30: ["half"]}.get(distance) or [_spell_number(distance)]
    relation = f"past {hour}" if count <= 30 else f"to {next_hour}"
    return [f"{hour} {_verbalize_pair(minutes)}", literal, *(f"{amount} {relation}" for amount in amounts)]


def verbalize_fraction(numerator: str, denominator: str) -> list[str]:
    """Read two numbers with a slash between them: a fraction, which may follow a whole number, a score or a date."""
    top, bottom = map(_spell_number, (numerator, denominator))
    ordinal = _spell_number(denominator, "ordinal")
    names = {2: ["half"], 4: ["quarter", ordinal]}.get(int(denominator), [ordinal])
    if int(numerator) == 1:
        fractions = [f"{count} {name}" for name in names for count in ("one", "a", "")]
    else:
        fractions = [f"{top} {name.replace('half', 'halve')}s" for name in names]
    phrases = [*fractions, *(f"and {fraction}" for fraction in fractions)]
    return phrases + [f"{top} {link} {bottom}" for link in ("", "over", "out of", "slash")]


def verbalize_date(year: str, month: str, day: str) -> list[str]:
    """Return no phrases if `month` or `day` is out of range."""
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
        return []
    name = calendar.Month(int(month)).name
    ordinal = _spell_number(day, "ordinal")
    days = f"{name} {ordinal}", f"the {ordinal} of {name}", f"{name} the {ordinal}"
    return [f"{phrase} {year_phrase}" for phrase in days for year_phrase in verbalize_number(year)[:2]]
