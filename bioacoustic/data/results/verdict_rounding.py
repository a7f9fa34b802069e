"""Undoing what a spreadsheet does to rows that nobody meant to change: rounding, and dropping zeros or columns."""

from collections import defaultdict

from bioacoustic.data.results.verdict_table import NUMBERS, Row, Table, plain


def restored_rows(table: Table, known: list[Row], written: list[Row]) -> list[Row]:
    """The table's rows, each completed from the row that it stands for, if there is one.

    That is the one of `written` with its `entry`, or else the only sound among `known` that fits it.
    """
    by_entry = {row["entry"]: row for row in written}
    by_second: dict[tuple, dict[tuple, Row]] = defaultdict(dict)
    for row in known:
        sound = row.get("start"), row.get("end"), row.get("checksum")
        by_second[_names(row), round(row.get("start", 0))][sound] = row

    def original(typed: Row) -> Row | None:
        if row := by_entry.get(entry_of(typed)):
            return row
        second = round(typed.get("start", 0))
        near = (by_second.get((_names(typed), second + step), {}) for step in (-1, 0, 1))
        fits = [row for rows in near for row in rows.values() if _is_same_sound(typed, row)]
        exact = [row for row in fits if (row["start"], row["end"]) == (typed["start"], typed["end"])]
        return (exact or fits)[0] if len(exact or fits) == 1 else None

    rows = [_restored(typed, original(typed), table.columns) for typed in table.rows]
    if table.may_be_cut_short:  # Of the last row, only a verdict can be trusted.
        last = table.rows[-1] | {"entry": ""}
        last.pop("checksum", None)
        if "verdict" not in last:
            return rows[:-1]
        if earlier := original(last):
            rows[-1] = earlier | {"verdict": last["verdict"]}
    return rows


def entry_of(typed: Row) -> str:
    """The row's `entry`, without any decimals that a spreadsheet gave it."""
    return typed.get("entry", "").replace(",", ".").partition(".")[0]


def _names(row: Row) -> tuple[str, str]:
    return plain(row.get("file", "")), plain(row.get("label", ""))


def _restored(typed: Row, original: Row | None, columns: tuple[str, ...]) -> Row:
    if original is None:
        return typed
    if not _is_same_sound(typed | {"checksum": original.get("checksum")}, original):
        # The row was copied to describe another sound, perhaps in another recording.
        moved = typed.get("file") != original.get("file")
        return {name: value for name, value in typed.items() if not (moved and name == "checksum")}
    left_out = [name for name in original if name not in columns or name == "checksum"]
    unchanged = [
        name for name in typed if name in original and _stands_for(name, typed[name], original[name])
    ]
    return typed | {name: original[name] for name in [*left_out, *unchanged]}


def _is_same_sound(typed: Row, row: Row) -> bool:
    return typed.get("checksum") in (None, row.get("checksum")) and all(
        name in typed and name in row and _stands_for(name, typed[name], row[name])
        for name in ("file", "start", "end")
    )


def _stands_for(column: str, typed: str | float, written: str | float) -> bool:
    """Whether a spreadsheet may have made the one of the other: 1.23 of 1.2345, 7 of `007`, or TRUE of `true`."""
    if column not in NUMBERS:
        # Saved in an old encoding, each letter that it lacks becomes a question mark.
        lossy = len(str(typed)) == len(str(written)) and all(
            one == other or (one == "?" and not other.isascii())
            for one, other in zip(str(typed), str(written), strict=True)
        )
        zeros = "" if column == "file" else "0"
        return lossy or plain(str(typed)).lstrip(zeros) == plain(str(written)).lstrip(zeros)
    digits = next((count for count in range(10) if abs(float(typed) - round(float(typed), count)) < 1e-9), 10)
    return abs(float(typed) - float(written)) <= 0.500001 * 10**-digits
