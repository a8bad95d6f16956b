"""Checks the reading lists of the pages that it is given: the paragraphs that open with **Read:**.

Each item is a link, then which part of the file to read, then about how many lines that is:

    [a.cpp](../a.cpp) (70 lines)                     the whole file
    [a.cpp](../a.cpp), its opening comment (9 lines)
    [a.cpp](../a.cpp), `f` to `g` (40 lines)         that comment and those definitions, or just one

A page's "N lines of code in all" must be the sum. In the tour's first part, the "Read next" of each
file must also name the file that follows it. A public header need not have one.

The site marks the same lines in each file (docs/site/assignments.py).
"""

import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PARAGRAPH = re.compile(r"^\*\*Read:\*\*(?:.+\n)+", re.M)
ITEM = re.compile(
    r"\[(?P<name>[^]]+)\]\((?P<path>[^)]+)\)(?:, (?P<part>[^(\[]+))? \((?P<count>\d+) lines\)"
)
TOLERANCE = 0.25  # of a file's count, so that not every edit of the source needs one of the page


def opening_comment(code: str) -> str:
    return "".join(itertools.takewhile(lambda x: x.startswith("//"), code.splitlines(True)))


def span_of(name: str, code: str) -> tuple[int, int]:
    """The first definition of that name that starts in the first column, with its comment."""
    head = rf"^(?://.*\n)*(?:template .*\n)?(?=\w)[^(\n]*\b{re.escape(name)}[( ]"
    # A line that starts with }} is inside a format string, and does not end the definition.
    found = re.search(head + r"(?:.*\}\n|(?:.*\n)+?\}(?!\}).*\n)", code, re.M)
    if not found:
        raise LookupError(f"it does not define {name}")
    return found.span()


def assigned_lines(code: str, part: str | None) -> list[range]:
    """The ranges of lines that an item assigns. The first line is number 1."""
    spans = [(0, len(code if part is None else opening_comment(code)))]
    if named := [span_of(name, code) for name in re.findall(r"`(.+?)`", part or "")]:
        spans.append((named[0][0], named[-1][1]))
    return [range(code.count("\n", 0, a) + 1, code.count("\n", 0, b) + 1) for a, b in spans]


def problems_of(page: Path) -> Iterator[str]:
    text = page.read_text(encoding="utf-8")
    lists = " ".join(" ".join(PARAGRAPH.findall(text)).split())
    items = list(ITEM.finditer(lists))
    if not items or len(items) != lists.count("]("):
        yield "it needs a reading list, with a count of lines after every link"

    total = 0
    for item, following in itertools.zip_longest(items, items[1:]):
        code = (page.parent / item["path"]).read_text(encoding="utf-8")
        try:
            count = sum(map(len, assigned_lines(code, item["part"])))
        except LookupError as error:
            yield f"{item['path']}: {error}"
            continue
        total += count
        if abs(int(item["count"]) - count) > max(TOLERANCE * count, 5):
            yield f"{item['path']}: there are {count} lines to read, not {item['count']}"
        if page.name == "tour.md" and following:
            pointer = opening_comment(code).partition("Read next:")[2]
            name = Path(following["path"]).name
            if name not in pointer and (pointer or "/include/" not in item["path"]):
                yield f'{item["path"]}: its "Read next" should name {name}'

    print(f"{page.name}: {total} lines in {len(items)} files")
    stated = re.search(r"([\d,]+)\s+lines\s+of\s+code\s+in\s+all", text)
    if stated and abs(int(stated[1].replace(",", "")) - total) > total / 10:
        yield f"there are {total} lines in all, not {stated[1]}"


def main() -> int:
    problems = [f"{page}: {text}" for page in sys.argv[1:] for text in problems_of(Path(page))]
    print(*problems, f"{len(problems)} problems", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
