"""Read and write the CSV."""

import csv
import io
import math
import re
import unicodedata
from pathlib import Path

import pandas as pd

from dvfs.errors import DvfsError
from dvfs.settings import AXES
from dvfs.trace.folder import write_whole

COLUMNS = ("function", *AXES, "time_s", "energy_j")
MAX_BYTES, MAX_FUNCTIONS, MAX_SETTINGS, MAX_CELLS = 100_000_000, 2000, 2000, 200_000
MAX_TITLE_LINES = 20
SIMULATED = "SIMULATED"  # in a column named source
FORMULA_START = re.compile(r"^(?='*[=+\-@\t\r])")  # a spreadsheet would run such a name
GUARD = re.compile(r"^'(?='*[=+\-@\t\r])")
NOT_SET = ("", "na", "n/a", "#n/a", "nan", "null", "none")
THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII)


def write_table(table: pd.DataFrame, path: Path, simulated: bool = False) -> None:
    table = table.assign(source=SIMULATED) if simulated else table
    names = table.columns.intersection(["function", "together_with", "host", "name"])
    safe = table.assign(
        **{name: [FORMULA_START.sub("'", text) for text in table[name]] for name in names}
    )
    write_whole(path, safe.to_csv(index=False, float_format="%.9g"))


def read_table(path: Path) -> pd.DataFrame:
    """The six columns and `calls`. An empty setting or energy is NaN."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # a pipe tells no size
        if len(data) > MAX_BYTES:
            raise ValueError(
                f"it is larger than {MAX_BYTES // 10**6} MB. Average its repeats first"
            )
        table = _parse(data.decode("utf-8-sig"))
    except OSError as error:
        raise DvfsError(
            f"Cannot read {path}: {error.strerror}. Name a result folder or a CSV table."
        ) from None
    except UnicodeDecodeError:
        raise DvfsError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except (ValueError, csv.Error) as error:
        raise DvfsError(f"Cannot use the table {path}: {error}.") from None
    return table


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Its line, the delimiter and the column names."""

    def names(line: str, delimiter: str) -> list[str]:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return ["_".join(cell.lower().split()) for cell in cells]

    tried = [
        (number, delimiter, names(line, delimiter))
        for number, line in enumerate(lines[:MAX_TITLE_LINES])
        for delimiter in ",;\t"
    ]
    number, delimiter, header = max(
        tried, key=lambda each: len(set(each[2]) & set(COLUMNS)), default=(0, ",", [])
    )
    if missing := [column for column in COLUMNS if column not in header]:
        raise ValueError(f"it has no column {missing[0]}. The header needs {','.join(COLUMNS)}")
    if twice := [column for column in (*COLUMNS, "calls") if header.count(column) > 1]:
        raise ValueError(f"it has two columns named {twice[0]}. Remove one")
    return number, delimiter, header


def _parse(text: str) -> pd.DataFrame:
    lines = io.StringIO(text, newline=None).readlines()
    first, delimiter, header = _find_header(lines)
    wanted = [column for column in (*COLUMNS, "calls") if column in header]
    places = [header.index(column) for column in wanted]
    reader = csv.reader(lines[first + 1 :], delimiter=delimiter, skipinitialspace=True)
    rows, is_simulated, marks = [], False, Marks()
    names: set[str] = set()
    settings: set[tuple[float, ...]] = set()
    for cells in reader:
        line = first + 1 + reader.line_num
        if not "".join(cells).strip():
            continue
        if len(cells) <= max(places) or "".join(cells[len(header) :]).strip():
            raise ValueError(
                f"row {line} has {len(cells)} cells, and the header has {len(header)}. "
                "Complete it or remove it, and put quotes around a cell with a comma in it"
            )
        is_simulated |= dict(zip(header, cells, strict=False)).get("source") == SIMULATED
        name, *numbers = (cells[place].strip() for place in places)
        if not name:
            raise ValueError(f"row {line} names no function. Fill it in or remove the row")
        values = [_number(*cell, line, delimiter) for cell in zip(numbers, wanted[1:], strict=True)]
        marks.add(numbers[2:], wanted[3:], line)
        rows.append((GUARD.sub("", name), *values))
        names.add(name)
        settings.add(tuple(values[: len(AXES)]))  # math.nan is one object, so it counts once
        _check_size(len(names), len(settings), line)
    if not rows:
        raise ValueError("it has a header and no rows")
    table = pd.DataFrame(rows, columns=wanted)
    marks.check()
    _check_names(table)
    table = table if "calls" in table else table.assign(calls=1.0)
    return table.assign(source=SIMULATED) if is_simulated else table


def _check_size(functions: int, settings: int, line: int) -> None:
    if functions > MAX_FUNCTIONS or settings > MAX_SETTINGS or functions * settings > MAX_CELLS:
        raise ValueError(
            f"by row {line} it has {functions} functions and {settings} settings. The limits are "
            f"{MAX_FUNCTIONS} of each and {MAX_CELLS:,} combinations, so leave some out"
        )


class Marks:
    """Beside 0,125, a cell such as 1.200 may be a thousand times what it seems."""

    def __init__(self) -> None:
        self.decimal: set[str] = set()
        self.doubtful: dict[str, str] = {}  # the first cell with each mark

    def add(self, cells: list[str], columns: list[str], line: int) -> None:
        for text, column in zip(cells, columns, strict=True):
            if found := THOUSANDS.fullmatch(text):
                self.doubtful.setdefault(found[1], f"{column} in row {line} is {text!r}")
            elif "." in text or "," in text:
                self.decimal.add(max(".,", key=text.rfind))

    def check(self) -> None:
        for mark, cell in self.doubtful.items():
            if self.decimal - {mark} or (not self.decimal and len(self.doubtful) > 1):
                raise ValueError(
                    f"{cell}, and other cells have the other decimal mark, so it could be a "
                    "fraction or thousands. Save the table without thousands separators"
                )


def _check_names(table: pd.DataFrame) -> None:
    """Each slip would silently count some work twice."""
    seen: dict[str, str] = {}
    folded: dict[str, str] = {}
    for name, time_s in table.groupby("function", sort=False)["time_s"]:
        composed = unicodedata.normalize("NFC", str(name))
        visible = " ".join("".join(c for c in composed if c.isprintable() or c.isspace()).split())
        if seen.setdefault(visible, str(name)) != name:
            raise ValueError(
                f"{seen[visible]!a} and {name!a} differ only in spaces or invisible characters. "
                "Spell them alike"
            )
        other = folded.setdefault(unicodedata.normalize("NFKC", visible).casefold(), str(name))
        if other != name and not _share_a_setting(table, other, str(name)):
            raise ValueError(
                f"{other!r} and {name!r} differ only in the case or form of letters, and share no "
                "setting. Spell them alike"
            )
        is_sum = len(time_s) == 1 and time_s.sum() >= table["time_s"].max()
        if is_sum and visible.lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
            raise ValueError(f"its row {name!r} is a sum and not a function. Remove it")


def _share_a_setting(table: pd.DataFrame, *names: str) -> bool:
    rows = table[table["function"].isin(names)].drop_duplicates(["function", *AXES])
    return bool(rows.duplicated(list(AXES)).any())


def _number(text: str, column: str, line: int, delimiter: str) -> float:
    if text.lower() in (NOT_SET if column in AXES else [""] * (column == "energy_j")):
        return math.nan
    is_clock = column.endswith("_mhz")
    plain = text.lower()
    if re.fullmatch(r"\d{1,2}[.,\s]\d{3}", plain) and is_clock:
        plain = re.sub(r"\D", "", plain)  # no GPU runs at 1.410 MHz
    elif re.fullmatch(r"[1-9]\d{0,2}(\s\d{3})+", plain):
        plain = "".join(plain.split())
    elif grouped := re.fullmatch(r"(\d{1,3}([.,\s])\d{3}(?:\2\d{3})*)(?!\2)[.,](\d+)", plain):
        plain = f"{grouped[1].replace(grouped[2], '')}.{grouped[3]}"
    elif delimiter == ";" or not re.fullmatch(r"[1-9]\d{0,2},\d{3}", plain):
        plain = plain.replace(",", ".")
    value = float(plain) if NUMBER.fullmatch(plain) else math.nan
    if not (10 if is_clock else 1e-100) <= value < (1e6 if is_clock else 1e100):
        kind = "a clock in MHz" if is_clock else "a positive number without unit or grouping"
        raise ValueError(f"{column} in row {line} is {text[:40]!r}, and has to be {kind}")
    return value
