"""The readings of a written English token: the word sequences that a speaker may say for it."""

import calendar
import heapq
import re
import unicodedata
from collections.abc import Callable, Iterator
from operator import itemgetter

from speechread.io.text import fold_case, normalize_apostrophes, normalize_words
from speechread.lang import english_numbers as numbers

MAX_READINGS = 96  # of one token; a range of two numbers has about 70
MAX_SPELLED_LETTERS = 5
CONTEXT_CHARACTERS = 30  # on each side of a part of a token


def _parse_table(text: str) -> dict[str, list[str]]:
    """Parse entries such as `st=street|saint`, separated by commas."""
    return {key.strip(): phrases.split("|") for key, phrases in (entry.split("=", 1) for entry in text.split(","))}


_ABBREVIATIONS = _parse_table(
    """mr=mister, mrs=missus, dr=doctor|drive, prof=professor, jr=junior, sr=senior, st=street|saint,
    rd=road, ave=avenue, blvd=boulevard, ln=lane, apt=apartment, mt=mount, ft=fort, sq=square, dept=department,
    inc=incorporated, ltd=limited, corp=corporation, vs=versus, etc=et cetera, e.g=for example, i.e=that is,
    approx=approximately, ii=two|the second, iii=three|the third, iv=four|the fourth, vi=six|the sixth,
    vii=seven|the seventh, viii=eight|the eighth, ix=nine|the ninth"""
) | {month.name[:3].lower(): [month.name] for month in calendar.Month}
_BEFORE_NUMBER = _parse_table("no=number, p=page, pp=pages, vol=volume, ch=chapter, fig=figure, v=version")
_UNITS = _parse_table(
    """km=kilometers, m=meters|million|miles|minutes, cm=centimeters, mm=millimeters, mi=miles, ft=feet|foot,
    in=inches|inch, kg=kilograms|kilos, g=grams, mg=milligrams, lb=pounds, lbs=pounds, oz=ounces, l=liters,
    ml=milliliters, h=hours, hr=hours, hrs=hours, min=minutes, s=seconds, sec=seconds, ms=milliseconds,
    mph=miles per hour|miles an hour, km/h=kilometers per hour|kilometers an hour, hz=hertz, khz=kilohertz,
    mhz=megahertz, ghz=gigahertz, kb=kilobytes, mb=megabytes, gb=gigabytes|gigs, tb=terabytes, w=watts,
    kw=kilowatts, v=volts, db=decibels, k=thousand, bn=billion, x=times|by, p=pence, am=a m, pm=p m,
    °=degrees, °c=degrees celsius|degrees|degrees c, °f=degrees fahrenheit|degrees"""
)
_SYMBOLS = _parse_table("&=and, +=plus, %=percent, @=at, #=number|hashtag|, §=section, ±=plus or minus, ¢=cents")
_SYMBOLS |= {"=": ["equals"], "\N{MULTIPLICATION SIGN}": ["times", "by"], "/": ["", "slash", "or", "per"]}
_SYMBOLS |= {symbol: [f"{unit}s", unit] for symbol, (unit, _) in numbers.CURRENCIES.items()}
_ADDRESS_SYMBOLS = _parse_table(".=dot, /=slash, -=dash|hyphen|, _=underscore, :=colon")
_SCALES = _parse_table("k=thousand, m=million, b=billion, bn=billion, thousand=thousand, million=million")
_SCALES |= _parse_table("billion=billion, trillion=trillion")

_ASCII_FORMS = str.maketrans("\N{FRACTION SLASH}\N{MINUS SIGN}\N{EN DASH}", "/--")
_ADDRESS = re.compile(r"\w@\w|://|\bwww\.|\w\.(?:com|org|net|edu|gov|io|co)\b", re.IGNORECASE)
_CURRENCY = f"[{''.join(numbers.CURRENCIES)}]"
_PART = re.compile(
    rf"""(?P<date>[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}|[0-9]{{1,2}}[/.][0-9]{{1,2}}[/.](?:[0-9]{{2}}){{1,2}})(?![0-9])
    |(?P<telephone>(?:[0-9]{{1,4}}-){{0,3}}[0-9]{{3}}-[0-9]{{4}})(?![0-9])
    |(?P<time>(?:[01]?[0-9]|2[0-4]):[0-5][0-9])(?![0-9])
    |(?P<fraction>[0-9]{{1,3}}/[0-9]{{1,3}})(?![0-9])
    |(?P<money>(?P<symbol>{_CURRENCY})(?P<amount>{numbers.NUMBER_PATTERN})(?:(?P<scale>{"|".join(_SCALES)})\b)?)
    |(?P<ordinal>[0-9]{{1,3}}(?:,[0-9]{{3}}){{1,3}}|[0-9]{{1,12}})(?:st|nd|rd|th)\b
    |(?P<plural>[0-9]{{1,3}}(?:,000){{1,3}}|[0-9]*0)'?s\b
    |(?P<number>{numbers.NUMBER_PATTERN})
    |(?P<range>(?<=[0-9])-(?={_CURRENCY}?[0-9]))
    |(?P<minus>(?<!\w)-(?={_CURRENCY}?\.?[0-9]))
    |(?P<word>km/h|°[cf]?|e\.g\b|i\.e\b|[^\W0-9_]+(?:'[^\W0-9_]+)*)
    |(?P<other>.)""",
    re.IGNORECASE | re.VERBOSE,
)


def list_readings(
    token: str, previous: str = "", following: str = "", is_known: Callable[[str], bool] = bool
) -> list[tuple[str, ...]]:
    """Return the readings of `token` between the tokens `previous` and `following`, the most usual first.

    A short word for which `is_known` is false, or one in capitals among others that are not, may be spelled out.
    """
    text = re.sub("(?=[¼-¾⅐-⅞])", " ", normalize_apostrophes(token))  # NFKC would make 2½ into 21/2
    text = unicodedata.normalize("NFKC", text).translate(_ASCII_FORMS)
    combinations = [(0, "")]  # with the sum of the ranks of their parts' phrases
    for phrases in _iter_parts(text, previous, following, is_known):
        ranked = list(enumerate(dict.fromkeys(phrases)))
        extended = ((total + rank, f"{start} {phrase}") for total, start in combinations for rank, phrase in ranked)
        combinations = heapq.nsmallest(MAX_READINGS, extended, key=itemgetter(0))
    readings = list(dict.fromkeys(tuple(normalize_words(phrase)) for _, phrase in combinations))
    return list(filter(None, readings)) if readings[0] else []  # a symbol that is usually silent is punctuation


def _iter_parts(token: str, previous: str, following: str, is_known: Callable[[str], bool]) -> Iterator[list[str]]:
    """Yield the alternative phrases for each part of `token`, such as a number, a word or a symbol."""
    is_address = _ADDRESS.search(token)
    if is_address:
        token = re.sub(r"^\W*(?:https?://)?|\W+$", "", token)
    for match in _PART.finditer(token):
        text = match[match.lastgroup or 0]
        before = token[max(match.start() - CONTEXT_CHARACTERS, 0) : match.start()] or previous
        after = token[match.end() : match.end() + CONTEXT_CHARACTERS].lstrip(".") or following
        match match.lastgroup:
            case "date":
                fields = re.split("[-/.]", text)
                orders = [fields] if "-" in text else [[fields[2], *fields[:2]], fields[::-1]]
                dates = [phrase for order in orders for phrase in numbers.verbalize_date(*order)]
                yield [*dates, " ".join(numbers.verbalize_number(field)[0] for field in fields)]
            case "telephone":  # or a range, such as 900-1100
                yield numbers.verbalize_digits(text.replace("-", "")) + [
                    " to ".join(numbers.verbalize_number(field)[index] for field in text.split("-")) for index in (0, 1)
                ]
            case "time":
                yield numbers.verbalize_time(*text.split(":"))
            case "fraction":
                yield numbers.verbalize_fraction(*text.split("/"))
            case "money":
                yield _verbalize_amount(match, after)
            case "ordinal":
                yield numbers.verbalize_ordinal(text.replace(",", ""))
            case "plural":
                phrase = numbers.verbalize_number(text)[0]
                yield [re.sub("y$", "ie", phrase).removeprefix("one ") + "s", f"{phrase} seconds"]
            case "number":
                is_day = len(text) <= 2 and text.isdigit() and any(map(_is_month, (before, after)))
                yield numbers.verbalize_number(text) + (numbers.verbalize_ordinal(text) if is_day else [])
            case "range":
                yield ["to", "", "dash"]
            case "minus":
                yield ["minus", "negative", ""]
            case "word":
                is_acronym = text.rstrip("s").isupper() and not (previous + following).isupper()
                is_word = text[0].isalpha() and is_known(text)
                letters = _spell_word(text) if is_acronym or not is_word or (is_address and len(text) <= 3) else []
                expansions = _expand_word(text, before, after)
                is_literal_usual = is_word and fold_case(text) not in _SCALES
                yield [text, *expansions, *letters] if is_literal_usual else [*expansions, text, *letters]
            case _:
                yield (is_address and _ADDRESS_SYMBOLS.get(text)) or _SYMBOLS.get(text, [""])


def _verbalize_amount(match: re.Match[str], after: str) -> list[str]:
    """The currency is spoken after a scale, as in "$2 million", where it belongs to the reading of that token."""
    if not match["scale"] and (match.string[match.end() :][:1] not in ("", "-") or _get_key(after) not in _SCALES):
        return numbers.verbalize_money(match["symbol"], match["amount"])
    amounts = numbers.verbalize_number(match["amount"], True)
    if match["amount"].endswith(".5"):
        amounts.append(amounts[0].replace("point five", "and a half"))
    endings = _expand_word(match["scale"], match["symbol"] + match["amount"], "") if match["scale"] else [""]
    return [f"{amount} {ending}" for ending in endings for amount in amounts]


def _expand_word(word: str, before: str, after: str) -> list[str]:
    """Return what `word` may stand for between the texts `before` and `after`."""
    key = fold_case(word)
    if key in _SCALES and (money := re.search(f"({_CURRENCY})[0-9.,]*[0-9]-?$", before)):
        unit = numbers.CURRENCIES[money[1]][0]
        return [f"{_SCALES[key][0]} {name}" for name in (f"{unit}s", unit, "")]
    phrases = _ABBREVIATIONS.get(key, []) + (_BEFORE_NUMBER.get(key, []) if after[:1].isdigit() else [])
    if before.rstrip("-")[-1:].isdigit():
        phrases += [form for name in _UNITS.get(key, []) for form in (name, re.sub(r"s\b", "", name, count=1))]
    return phrases


def _spell_word(word: str) -> list[str]:
    """Return the letters of a short `word`, the last with any plural or possessive ending."""
    match = re.fullmatch(f"([A-Za-z]{{2,{MAX_SPELLED_LETTERS}}}?)((?<=[A-Z])s|'[sS])?", word)
    return [" ".join(match[1]) + "'s" * bool(match[2])] if match else []


def _get_key(text: str) -> str:
    return " ".join(normalize_words(text))


def _is_month(text: str) -> bool:
    key = _get_key(text).upper()
    return any(key in (month.name, month.name[:3]) for month in calendar.Month)
