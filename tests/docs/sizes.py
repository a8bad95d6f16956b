"""Checks the README's counts of lines: each must be within a tenth of its folders' C++."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def lines_in(folder: str) -> int:
    files = [x for x in (ROOT / folder).rglob("*") if x.suffix in (".cpp", ".hpp", ".cuh", ".inc")]
    return sum(file.read_bytes().count(b"\n") for file in files)


def main() -> int:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|.*\| ((?:`\w+/` ?)+) \| ([\d,]+) \|$", readme, re.M)
    all_fit = bool(rows)
    for folders, stated in rows:
        counted = sum(lines_in(folder) for folder in re.findall(r"\w+", folders))
        print(f"{folders}: the README says {stated} lines, and there are {counted:,}")
        all_fit &= abs(int(stated.replace(",", "")) - counted) <= counted / 10
    return 0 if all_fit else 1


if __name__ == "__main__":
    sys.exit(main())
