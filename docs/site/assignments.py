"""Joins each item of a **Read:** paragraph to the lines that it assigns.

tests/docs/reading.py defines the form of an item, and which lines it means.
"""

import html
import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/docs"))

from annotated import url_of
from reading import ITEM, PARAGRAPH, assigned_lines


@dataclass
class Assignment:
    page: str
    title: str  # of the page
    file: str
    ranges: list[range]  # of line numbers


def one_line(paragraph: str) -> str:
    return " ".join(paragraph.split())


def source_of(root: Path, page: str, item: re.Match[str]) -> tuple[str, list[range]]:
    file = posixpath.normpath(posixpath.join(posixpath.dirname(page), item["path"]))
    try:
        ranges = assigned_lines((root / file).read_text(encoding="utf-8"), item["part"])
    except (OSError, LookupError) as error:
        sys.exit(f"{page}: {item['path']}: {error}")
    return file, [lines for lines in ranges if lines]


def assignments_of(root: Path, page: str, text: str) -> Iterator[Assignment]:
    title = text.partition("\n")[0].lstrip("# ")
    for paragraph in PARAGRAPH.findall(text):
        for item in ITEM.finditer(one_line(paragraph)):
            yield Assignment(page, title, *source_of(root, page, item))


def with_links_to_lines(root: Path, page: str, text: str) -> str:
    """An item that names definitions opens at the first of them. Any other opens at the top."""

    def link(item: re.Match[str]) -> str:
        file, ranges = source_of(root, page, item)
        anchor = f"#L{ranges[-1][0]}" if ranges and ranges[-1][0] > 1 else ""
        url = url_of(file, posixpath.dirname(page)) + anchor
        return item[0].replace(
            f"[{item['name']}]({item['path']})", f'<a href="{url}">{item["name"]}</a>'
        )

    return PARAGRAPH.sub(lambda found: ITEM.sub(link, one_line(found[0])) + "\n", text)


def footer(assignments: list[Assignment]) -> str:
    """Says on a file's page which lines are marked, and links to the page that assigns them."""
    text = ""
    for x in assignments:
        page = f'<a href="{url_of(x.page, posixpath.dirname(x.file))}">{html.escape(x.title)}</a>'
        lines = " and ".join(f'<a href="#L{r[0]}">{r[0]}–{r[-1]}</a>' for r in x.ranges)
        text += f'<p class="assignment">Read the marked lines, {lines}, for {page}.</p>'
    return f"<footer>{text}</footer>" if text else ""
