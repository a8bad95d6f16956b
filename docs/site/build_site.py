"""Builds the site in build/site. `./run site` installs the tools, and runs this.

The site is the repository as its pages link it: it starts at the README, and takes in each file
that a link leads to. A page keeps its path, so the links that work on GitHub work here too.

    docs/course.md          the front page, after welcome.md, with its tables as cards
    README.md, docs/*.md    the manual, in the order of the tables under the README's Documentation
    any other linked file   its code, with its comments beside it (annotated.py), and the lines
                            that a reading list assigns marked (assignments.py)
    */include/wick/*.hpp    also a page of the API reference each (declarations.py, reference.py)

It fails on a public declaration that has no comment, on a link or an anchor that leads nowhere,
on a formula that is not valid LaTeX, on a page that the README does not list, and on a page that
would load anything from the network.
"""

import html
import posixpath
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from annotated import FILE_NAME, FRONT_PAGE, Prose, annotated, opening_comment, page_of
from assignments import assignments_of, footer, with_links_to_lines
from declarations import read_header, without_comment
from reference import raw, reference
from sphinx.cmd.build import build_main

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PAGES = ROOT / "build/site-pages"  # what Sphinx reads
SITE = ROOT / "build/site"

# The order of the reference: by folder, and in each, its main header first.
FOLDERS = ["tensor", "autograd", "nn", "optim", "compile", "data", "core", "extras"]
FIRST = ["tensor", "autograd", "module", "optim", "dataset", "device", "distributed"]

CODE = re.compile(r"^ *```.*?^ *```|`[^`\n]*`", re.M | re.S)
LINK = re.compile(r"(?:\]\(|^\[[^]\n]+\]: +)([^)\s#]+)", re.M)
CODE_OR_LINK = re.compile(f"{CODE.pattern}|{LINK.pattern}", re.M | re.S)
TABLE = re.compile(r"(?:^\|.*\n)+", re.M)
STEPPER_PICTURE = "](pictures/scalar.svg)\n"


def read(file: str) -> str:
    """A file's text. A folder reads as a list of its files."""
    path = ROOT / file
    if path.is_file():
        return path.read_text(encoding="utf-8")
    names = sorted(child.name for child in path.iterdir() if child.is_file())
    return f"# {file}/\n\n" + "".join(f"- [`{name}`]({path.name}/{name})\n" for name in names)


def write(page: str, text: str) -> None:
    (PAGES / page).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / page).write_text(text, encoding="utf-8")


def is_markdown(file: str) -> bool:
    return file.endswith(".md") or (ROOT / file).is_dir()


def is_attachment(file: str) -> bool:
    """A picture or a binary file, which goes into the site as it is."""
    return file.endswith(".svg") or (not is_markdown(file) and b"\0" in (ROOT / file).read_bytes())


def linked_file(page: str, target: str) -> str | None:
    """None if the repository has no such file. Sphinx reports a link that is broken."""
    file = posixpath.normpath(posixpath.join(posixpath.dirname(page), unquote(target)))
    return file if not file.startswith((".", "/")) and (ROOT / file).exists() else None


def linked_files(page: str, text: str) -> Iterator[str]:
    return filter(None, (linked_file(page, target) for target in LINK.findall(CODE.sub("", text))))


def with_front_page_moved(page: str, text: str) -> str:
    """Corrects the links to and from the front page. To Sphinx, / is the root of the site."""

    def corrected(found: re.Match[str]) -> str:
        file = linked_file(page, found[1]) if found[1] else None
        if file is None or FRONT_PAGE not in (page, file):
            return found[0]
        return found[0].removesuffix(found[1]) + ("/index.md" if file == FRONT_PAGE else f"/{file}")

    return CODE_OR_LINK.sub(corrected, text)


def cards(table: re.Match[str]) -> str:
    """A table as a list, with a card for each row. The first cell is the card's title."""
    heads, _, *rows = (row.strip("| ").split(" | ") for row in table[0].splitlines())
    text = ""
    for title, *cells in rows:
        text += f"- {title}\n\n"
        text += "".join(f"  *{a}:* {b}\n\n" for a, b in zip(heads[1:], cells, strict=True) if b)
    return f"```{{container}} cards\n{text}```\n"


def markdown(file: str) -> str:
    """A page as the site shows it, where that differs from how GitHub does."""
    text = with_front_page_moved(file, with_links_to_lines(ROOT, file, read(file)))
    if file == FRONT_PAGE:
        return read("docs/site/welcome.md") + TABLE.sub(cards, text.partition("\n")[2])
    if file == "docs/scalar.md":
        end = text.index(STEPPER_PICTURE) + len(STEPPER_PICTURE)
        return f"{text[:end]}\n```{{raw}} html\n{read('docs/site/stepper.html')}```\n{text[end:]}"
    return text


def read_next(source: str) -> Iterator[str]:
    """The files that a source file's opening sends its reader on to."""
    advice = opening_comment(ROOT / source).partition("Read next:")[2]
    folders = (posixpath.dirname(source), source.split("/")[0], "")
    for name in FILE_NAME.findall(advice):
        places = [posixpath.join(folder, name) for folder in folders]
        yield from [file for file in places if (ROOT / file).is_file()][:1]


def reachable(start: Iterable[str]) -> list[str]:
    files = list(dict.fromkeys(start))
    for file in files:  # the list grows on the way
        if not is_attachment(file):
            onward = linked_files(file, read(file)) if is_markdown(file) else read_next(file)
            files += sorted(set(onward) - set(files))
    return files


def contents() -> dict[str, list[str]]:
    """The pages under each heading of the README's Documentation."""
    listing = read("README.md").split("\n## Documentation\n")[1]
    sections = re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", listing, re.M)
    return {title: list(linked_files("README.md", table)) for title, table in sections}


def toctree(files: Iterable[str], option: str) -> str:
    special = {FRONT_PAGE: "The course <self>", "README.md": "About Wick </README>"}
    entries = "".join(special.get(file, f"/{page_of(file)}") + "\n" for file in files)
    return f"\n```{{toctree}}\n{option}\n{entries}```\n"


def reference_page(header: str) -> str:
    return f"reference/{Path(header).stem}"


def index_of_headers(headers: list[str]) -> str:
    text = "\n| Header | Holds |\n|---|---|\n"
    for header in headers:
        first_sentence = " ".join(re.split(r"\.\s|\n\n", opening_comment(ROOT / header))[0].split())
        summary = first_sentence.rstrip(".:").replace("|", r"\|")
        text += f"| [{Path(header).name}](../{reference_page(header)}) | {summary} |\n"
    return text + toctree(map(reference_page, headers), ":hidden:")


def write_pages() -> list[str]:
    """Fills PAGES, and returns a complaint for each declaration that has no comment."""
    paths = [path for top in FOLDERS for path in (ROOT / top).rglob("include/wick/*.hpp")]
    found = [path.relative_to(ROOT) for path in sorted(paths)]
    found.sort(key=lambda path: (FOLDERS.index(path.parts[0]), path.stem not in FIRST))
    declared = {str(path): read_header(ROOT / path) for path in found}
    headers = [header for header, groups in declared.items() if groups]
    manual = [f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md"))]
    files = reachable(["README.md", *manual, *headers])

    sections = contents()
    listed = [page for pages in sections.values() for page in pages]
    assignments = [x for page in listed for x in assignments_of(ROOT, page, read(page))]
    reading = list(dict.fromkeys(x.file for x in assignments))
    learn, use, *_ = sections.values()
    learn.append("reading")
    use.insert(0, "README.md")
    write("reading.md", "# The course's source files\n" + toctree(reading, ":maxdepth: 1"))
    navigation = "".join(
        toctree(pages, f":hidden:\n:caption: {title}") for title, pages in sections.items()
    )
    endings = {FRONT_PAGE: navigation, "docs/api.md": index_of_headers(headers)}

    for file in files:
        is_orphan = file not in ("README.md", *manual, *listed, *reading)
        if is_attachment(file):
            (PAGES / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, PAGES / file)
        elif is_markdown(file):
            text = markdown(file) + endings.get(file, "")
            write(f"{page_of(file)}.md", "---\norphan: true\n---\n" * is_orphan + text)
        else:
            text = ":orphan:\n:nosearch:\n\n" * is_orphan + f"{file}\n{'=' * len(file)}\n\n"
            if file in headers:
                text += f"See also :doc:`its API reference </{reference_page(file)}>`.\n\n"
            assigned = [x for x in assignments if x.file == file]
            marked = {line for x in assigned for lines in x.ranges for line in lines}
            source = annotated(ROOT / file, Prose(file, files), marked, footer(assigned))
            write(f"{file}.rst", text + raw(source))

    for header in headers:
        page = reference_page(header)
        opening = opening_comment(ROOT / header)
        write(f"{page}.rst", reference(header, opening, declared[header], Prose(page, files)))
    return [
        f"{header}:{x.line}: {x.name} has no comment"
        for header in headers
        for x in without_comment(declared[header])
    ]


def dead_ends() -> Iterator[str]:
    """Sphinx checks the links that it makes. This also covers raw HTML, and the theme's own."""
    pages = {str(path): path.read_text(encoding="utf-8") for path in SITE.rglob("*.html")}
    anchors = {page: {"", *re.findall(r' id="([^"]*)"', text)} for page, text in pages.items()}
    files = {str(path) for path in SITE.rglob("*")}
    for page, text in pages.items():
        for tag, target in set(re.findall(r'<(\w+)[^<>]* (?:href|src)="([^"]*)"', text)):
            url = urlsplit(html.unescape(target))
            path = posixpath.join(posixpath.dirname(page), unquote(url.path))
            file = posixpath.normpath(path) if url.path else page
            if url.scheme or url.netloc:
                if tag != "a":
                    yield f"{page}: it loads {target} from the network"
            elif file not in files or unquote(url.fragment) not in anchors.get(file, {""}):
                yield f"{page}: the link to {target} leads nowhere"


def main() -> int:
    for folder in (PAGES, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    if problems := write_pages():
        print(*problems, sep="\n", file=sys.stderr)
        return 1
    folders = ["--conf-dir", HERE, "--doctree-dir", PAGES / ".doctrees", PAGES, SITE]
    if status := build_main(["--quiet", "--fail-on-warning", "--jobs=auto", *map(str, folders)]):
        return status
    if problems := sorted(dead_ends()):
        print(*problems, sep="\n", file=sys.stderr)
        return 1
    print(f"Open {SITE.as_uri()}/index.html")
    return 0


if __name__ == "__main__":
    sys.exit(main())
