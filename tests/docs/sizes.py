"""Holds the library to its budget, and checks the README's counts of lines.

A line of code is one that is neither blank nor only a comment, so comments cost nothing. A change
that needs more lines has to take as many out.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FRAMEWORK = "core tensor autograd ops nn optim data compile cpu cuda".split()
BUDGETS = [("The framework", FRAMEWORK, 31_149), ("The extras", ["extras"], 6_246)]


def sources_in(folder: str) -> list[Path]:
    suffixes = (".cpp", ".hpp", ".cuh", ".inc", ".h")
    return sorted(file for file in (ROOT / folder).rglob("*") if file.suffix in suffixes)


def lines_of_code(folders: list[str]) -> int:
    texts = [file.read_text(encoding="utf-8") for folder in folders for file in sources_in(folder)]
    lines = [line.strip() for text in texts for line in text.splitlines()]
    return sum(1 for line in lines if line and not line.startswith("//"))


def main() -> int:
    all_fit = True
    for part, folders, budget in BUDGETS:
        counted = lines_of_code(folders)
        print(f"{part}: {counted:,} lines of code, with a budget of {budget:,}")
        all_fit &= counted <= budget

    # The README's counts are round, and must be within a twentieth.
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|.*\| ((?:`\w+/` ?)+) \| ([\d,]+) \|$", readme, re.M)
    for names, stated in rows:
        counted = lines_of_code(re.findall(r"\w+", names))
        print(f"{names}: the README says {stated} lines of code, and there are {counted:,}")
        all_fit &= abs(int(stated.replace(",", "")) - counted) <= counted / 20
    return 0 if rows and all_fit else 1


if __name__ == "__main__":
    sys.exit(main())
