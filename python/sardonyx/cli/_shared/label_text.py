"""Labels from a text file: a name on each line, or a numbered list or table."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field

from sardonyx.cli._shared.command import CommandError

_NUMBER = r"\d{1,9}(?:\.0+)?"
_NUMBER_FIRST = re.compile(
    rf"(?P<number>{_NUMBER})(?:\s*(?P<mark>[:=)]|\.(?=\s)|(?<=\s)-(?=\s))\s*|\s+)(?P<name>.+)"
)
_NUMBER_LAST = re.compile(rf"(?P<name>.+?)(?:\s*(?P<mark>[:=])\s*|\s+)(?P<number>{_NUMBER})")
_NUMBER_HEADING = re.compile(r"((class|label|category)[ _-]?)?(id|idx|index|no|number)|#", re.IGNORECASE)
_NAME_HEADING = re.compile(
    r"((class|label|display)[ _-]?)?names?:?|(class(es)?|labels?|categor(y|ies)):?", re.IGNORECASE
)
_COUNT_HEADING = re.compile(
    r"(.*[ _-])?(counts?|images|samples|examples|files|instances|total|size|support|frequency|weight)|n",
    re.IGNORECASE,
)
_MOST_HEADING_LINES = 4


@dataclass
class Labels:
    #: In the order of the classes.
    names: list[str]
    #: What the file calls the first class.
    first_number: int = 0
    #: Whether the first name reads like a heading, which only the number of classes can confirm.
    may_have_heading: bool = False
    #: The lines of a numbered list, in case that the numbers are a part of the names.
    whole_lines: list[str] = field(default_factory=list)


def labels_from_text(text: str) -> Labels:
    # A spreadsheet saves an empty row as its separators.
    lines = [line.strip(" ") for line in text.split("\n") if not re.fullmatch(r"\s*|[,;\s]{2,}", line)]
    stripped = [line.strip() for line in lines]
    for delimiter in "\t;,|":
        rows = [cells for line in lines if any(cells := _cells(line, delimiter))]
        if 2 * sum(map(_is_numbered_row, rows)) > len(rows) > 1 and not _end_in_years(rows):
            return _from_table(rows)
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        if labels := _from_numbered_lines(stripped, pattern):
            return labels
    if len(lines) == 1:
        return Labels(max((_filled(_cells(lines[0], delimiter)) for delimiter in "\t;,"), key=len))
    _refuse_hidden_numbering(stripped)
    if all(line.startswith("- ") for line in stripped[1:]):
        stripped = [line.removeprefix("- ") for line in stripped]
    names = [_unquoted(line) for line in stripped]
    return Labels(names, may_have_heading=bool(names and _NAME_HEADING.fullmatch(names[0])))


def in_number_order(pairs: list[tuple[int, str]], may_start_at_one: bool = False) -> Labels:
    counts = Counter(number for number, _ in pairs)
    first = int(may_start_at_one and 0 not in counts)
    if repeated := [number for number, count in counts.items() if count > 1]:
        raise CommandError(f"class {repeated[0]} has {counts[repeated[0]]} labels")
    if missing := [number for number in range(first, first + len(pairs)) if number not in counts]:
        raise CommandError(f"class {missing[0]} has no label")
    return Labels([name for _, name in sorted(pairs)], first)


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def _unquoted(line: str) -> str:
    """Also without the empty cells that a spreadsheet adds."""
    name = line.rstrip(",;") or line
    if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'":
        return name[1:-1].replace(name[0] * 2, name[0])
    return name


def _number(cell: str) -> int | None:
    """NumPy's savetxt writes 2 as 2.000e+00."""
    is_number = re.fullmatch(r"\d{1,9}(\.\d+)?([eE]\+0?\d)?", cell) and float(cell).is_integer()
    return int(float(cell)) if is_number else None


def _is_numbered_row(cells: list[str]) -> bool:
    return len(_filled(cells)) > 1 and any(_number(cell) is not None for cell in cells)


def _end_in_years(rows: list[list[str]]) -> bool:
    """Or in other numbers that are plainly a part of the names: too large for classes, and repeated."""
    numbers = [number for row in rows for cell in row if (number := _number(cell)) is not None]
    are_names_first = all(_number(row[0]) is None for row in rows)
    return are_names_first and min(numbers) > len(rows) and len(set(numbers)) < len(numbers)


def _is_numbering(numbers: list[int]) -> bool:
    first = min(numbers)
    return first <= 1 and sorted(numbers) == list(range(first, first + len(numbers)))


def _refuse_hidden_numbering(lines: list[str]) -> None:
    """In rows such as "c2,blue", the order of the lines may or may not overrule the numbers."""
    rows = [match for line in lines if (match := re.match(r"[^\d,;\t]*(\d{1,9})[^\d,;\t]*[,;\t]\s*\w", line))]
    numbers = [int(row[1]) for row in rows]
    if len(rows) >= max(2, len(lines) - 1) and _is_numbering(numbers) and numbers != sorted(numbers):
        raise CommandError(
            f"rows such as '{rows[0].string}' seem to be numbered, and are out of order: "
            "leave only the number in the first column"
        )


def _from_table(rows: list[list[str]]) -> Labels:
    start = next(index for index, row in enumerate(rows) if _is_numbered_row(row))
    headings, rows = dict(enumerate(rows[start - 1] if start else [])), rows[start:]
    if odd := [row for row in rows if not _is_numbered_row(row)]:
        raise CommandError(f"the row '{', '.join(_filled(odd[0]))}' lacks a class number or a name")
    # The last column has no fixed place where names hold bare commas.
    places = [*range(min(map(len, rows))), *([-1] if len(set(map(len, rows))) > 1 else [])]
    columns = {}
    for place in places:
        numbers = [number for row in rows if (number := _number(row[place])) is not None]
        if len(numbers) == len(rows):
            columns[place] = numbers
    place = _choose_column(columns, headings)
    if _COUNT_HEADING.fullmatch(heading := headings.get(place, "")):
        raise CommandError(f"the column '{heading}' seems to hold counts, and no other has class numbers")
    pairs = []
    for number, row in zip(columns[place], rows, strict=True):
        del row[place]
        words = [cell for cell in _filled(row) if _number(cell) is None]
        pairs.append((number, ", ".join(map(_unquoted, words or _filled(row)[-1:]))))
    return in_number_order(pairs, may_start_at_one=True)


def _choose_column(columns: dict[int, list[int]], headings: dict[int, str]) -> int:
    """Which of the columns of numbers has those of the classes."""
    if not columns:
        raise CommandError("no one column has the class numbers of all the rows")
    # pandas numbers the rows in a column without a heading.
    places = [place for place in columns if headings.get(place) != ""] or list(columns)
    places = [place for place in places if not _COUNT_HEADING.fullmatch(headings.get(place, ""))] or places
    places = [place for place in places if _NUMBER_HEADING.fullmatch(headings.get(place, ""))] or places
    places = [place for place in places if _is_numbering(columns[place])] or places[:1]
    orders = {tuple(number - min(columns[place]) for number in columns[place]) for place in places}
    if len(orders) > 1:
        raise CommandError("several columns could be the class numbers, so head only the right one with 'id'")
    return min(places, key=lambda place: min(columns[place]))


def _from_numbered_lines(lines: list[str], pattern: re.Pattern[str]) -> Labels | None:
    """None if the numbers seem to be a part of the names, as in "2 stars" or "50 cents"."""
    matches = [pattern.fullmatch(line) for line in lines]
    rows = [match for match in matches if match]
    start = len(lines) - len(rows)
    if len(rows) < 2 or start > _MOST_HEADING_LINES:
        return None
    pairs = [(int(float(row["number"])), _unquoted(row["name"])) for row in rows]
    numbers = [number for number, _ in pairs]
    # Without a space, a colon may be that of a time or a ratio.
    is_marked = all(row["mark"] and _number(row["name"]) is None for row in rows)
    if any(matches[:start]):
        if is_marked and len(rows) > start:
            odd = next(line for line in reversed(lines) if not pattern.fullmatch(line))
            raise CommandError(f"the line '{odd}' lacks a class number or a name")
        return None
    if not is_marked:
        # A few repeats are usual: ImageNet has two cranes.
        are_distinct = len({name for _, name in pairs}) > 0.9 * len(pairs)
        may_start_at_one = pattern is _NUMBER_FIRST and not start
        if not (are_distinct and _is_numbering(numbers) and (may_start_at_one or 0 in numbers)):
            return None
    labels = in_number_order(pairs, may_start_at_one=True)
    labels.whole_lines = lines[start:]
    return labels
