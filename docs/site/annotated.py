"""A source file as a page, with each comment as prose beside the code that follows it."""

import html
import itertools
import posixpath
import re
import textwrap
from collections.abc import Collection
from pathlib import Path

from declarations import FOR_TOOLS, HEADING, uncommented
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import CppLexer, TextLexer, find_lexer_class_for_filename

CPP = (".cpp", ".hpp", ".cu", ".cuh", ".inc")
FILE_NAME = re.compile(r"\b[\w/]+\.(?:cpp|hpp|cuh|inc|md)\b")
FRONT_PAGE = "docs/course.md"


def page_of(file: str) -> str:
    """Sphinx's name for a file's page. Only the front page leaves its folder."""
    return "index" if file == FRONT_PAGE else file.removesuffix(".md")


def url_of(file: str, folder: str) -> str:
    """The address of a file's page, for a link from a page in `folder`."""
    return posixpath.relpath(page_of(file), folder or ".") + ".html"


class Prose:
    """Turns comments into HTML for the page `page`. The files in `published` get links."""

    def __init__(self, page: str, published: Collection[str]):
        self.folder = posixpath.dirname(page)
        self.published = published

    def link(self, mention: re.Match[str]) -> str:
        files = [file for file in self.published if f"/{file}".endswith(f"/{mention[0]}")]
        files = [file for file in files if posixpath.dirname(file) == self.folder] or files
        if len(files) != 1 or files == ["README.md"]:
            return mention[0]
        return f'<a href="{url_of(files[0], self.folder)}">{mention[0]}</a>'

    def inline(self, text: str) -> str:
        text = re.sub(r"`([^`]+)`", r'<code class="literal">\1</code>', html.escape(text))
        text = re.sub(r"(?<!\S)\*([a-z][\w -]*\w)\*(?!\w)", r"<em>\1</em>", text)
        return FILE_NAME.sub(self.link, text)

    def __call__(self, comment: str) -> str:
        """A paragraph that is indented is a formula, a table or code, and keeps its layout."""
        if found := HEADING.match(comment):
            return f"<p><strong>{self.inline(found[1])}</strong></p>{self(found[2])}"
        parts = []
        paragraphs = filter(str.strip, comment.strip("\n").split("\n\n"))
        for is_figure, run in itertools.groupby(paragraphs, lambda text: text.startswith(" ")):
            if is_figure:
                figure = html.escape(textwrap.dedent("\n\n".join(run)))
                parts.append(f'<pre class="figure">{figure}</pre>')
            else:
                parts += [f"<p>{self.inline(text)}</p>" for text in run]
        return re.sub(r"\n(?=(-|\d\.) )", "<br>", "".join(parts))


def is_prose(line: str) -> bool:
    return line.lstrip().startswith("//") and not FOR_TOOLS.match(line.lstrip())


def opening_comment(path: Path) -> str:
    lines = path.read_text(encoding="utf-8").splitlines()
    return uncommented("\n".join(itertools.takewhile(is_prose, lines)))


def annotated(path: Path, prose: Prose, marked: Collection[int], footer: str) -> str:
    """`marked` holds the numbers of the lines to highlight. Line 7 has the anchor `L7`."""
    text = path.read_text(encoding="utf-8")
    is_cpp = path.suffix in CPP
    lexer = CppLexer if is_cpp else find_lexer_class_for_filename(path.name) or TextLexer
    coloured = highlight(text, lexer(stripnl=False), HtmlFormatter(nowrap=True)).splitlines()
    lines = text.splitlines()

    def mark(i: int) -> str:
        return " marked" if i + 1 in marked else ""

    def code_line(i: int) -> str:
        number = f'<a id="L{i + 1}" href="#L{i + 1}"></a>'
        return f'<span class="line{mark(i)}">{number}{coloured[i]}\n</span>'

    rows: list[str] = []
    comment = beside = ""
    runs = itertools.groupby(range(len(lines)), lambda i: is_cpp and is_prose(lines[i]))
    for is_comment, run in runs:
        numbers = list(run)
        if is_comment:
            comment = uncommented("\n".join(lines[i] for i in numbers))
            first = numbers[0]
            beside = f'<div id="L{first + 1}" class="prose{mark(first)}">{prose(comment)}</div>'
            continue
        # The file's opening, and a comment with a figure, need the whole width.
        is_wide = not rows or re.search(r"(?m)^ ", comment)
        filled = [i for i in numbers if lines[i].strip()]
        shown = range(filled[0], filled[-1] + 1) if filled else []
        rows.append(
            f'<div class="row{" wide" if is_wide else ""}">{beside}<div class="highlight">'
            f'<pre style="counter-reset: line {min(shown, default=0)}">'
            f"{''.join(map(code_line, shown))}</pre></div></div>"
        )
        comment = beside = ""
    return f'<div class="annotated">{"".join(rows)}{beside}{footer}</div>'
