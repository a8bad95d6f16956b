"""Checks the README, CONTRIBUTING.md and docs/*.md against the code.

    pages.py check COMPILER...        checks every page
    pages.py compile TREE COMPILER... compiles the pages of another source tree, such as a release
    pages.py output BUILD PAGE...     runs the commands in the pages' `console` blocks
    pages.py definitions PAGE FILE    writes a page's classes and functions, for a test to run

A page needs no markers, since a block's own text says what it is:

    cpp, opening with `// From PATH`   a quotation: it must be in that file, spacing aside, and
                                       `// ...` or `/* ... */` stands for what is left out
    diff, opening with `# PATH`        the same, for the lines that it does not add. A page's diffs
                                       to the library are also applied to a copy, which must compile
    cpp, with `int main(`              a program: it is compiled as it is
    any other cpp                      a fragment: it is compiled with the names in context.hpp
    console, opening with `$ COMMAND`  for `output`: the rest is all that the command prints. A line
                                       of `...` stands for what is left out, and times may differ

Every relative link must lead to a file or folder.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parents[2]
PATCHED_FOLDERS = ("core", "cpu", "tensor", "autograd", "ops")

FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\S*).*\n(?P<code>(?:.*\n)*?) *```", re.M)
LINK = re.compile(r"(?:\]\(|^\[[^]\n]+\]: +|\b(?:src|href)=\")([^)\s\"#]+)", re.M)
QUOTATION = re.compile(r"// From (\S+\.(?:cpp|hpp|cuh|inc))\n")
PATCH = re.compile(r"# (\S+)\n")

# What cannot stand inside a function, or may be wanted by a later block. It starts in the first
# column, and ends with that line or at the next brace in the first column.
DEFINITION = re.compile(
    r"""^(?: \#include.* | using\ namespace.*
           | (?: (?:struct|class|template)\b | (?:[\w:<>&*]+\ )+ \w+\( [^;]*? \)\ (?=\{) )
             (?: .*\};? | (?:.*\n)+? \}.* )
         )$""",
    re.M | re.X,
)


@dataclass
class Block:
    page: Path
    line: int  # of the first line of code
    language: str
    code: str

    def located(self, start: int, end: int) -> str:
        """Part of the code, under a directive that sends the compiler's errors to the page."""
        line = self.line + self.code.count("\n", 0, start)
        return f'#line {line} "{self.page}"\n{self.code[start:end]}\n'

    def is_compiled(self) -> bool:
        return self.language in ("cpp", "c++") and not QUOTATION.match(self.code)

    def is_program(self) -> bool:
        return "int main(" in self.code

    def definitions(self) -> str:
        return "".join(self.located(*found.span()) for found in DEFINITION.finditer(self.code))

    def statements(self) -> str:
        rest = DEFINITION.sub(lambda found: "\n" * found[0].count("\n"), self.code)
        return f'void line_{self.line}() {{\n#line {self.line} "{self.page}"\n{rest}}}\n'


def blocks_of(page: Path) -> Iterator[Block]:
    text = page.read_text(encoding="utf-8")
    for found in FENCE.finditer(text):
        code = re.sub(f"(?m)^{found['indent']}", "", found["code"])
        yield Block(page, text.count("\n", 0, found.start("code")) + 1, found["language"], code)


def fragments_of(page: Path) -> list[Block]:
    return [block for block in blocks_of(page) if block.is_compiled() and not block.is_program()]


def units_of(page: Path, tree: Path) -> Iterator[str]:
    """A translation unit for each program on the page, and one for all of its fragments."""
    for block in blocks_of(page):
        if block.is_compiled() and block.is_program():
            yield block.located(0, len(block.code))
    if fragments := fragments_of(page):
        code = "".join(block.definitions() + block.statements() for block in fragments)
        yield f'#include "{tree / "tests/docs/context.hpp"}"\n{code}'


def public_folders() -> list[Path]:
    return [
        *ROOT.glob("*/include"),
        *ROOT.glob("compile/*/include"),
        *ROOT.glob("extras/*/include"),
    ]


def compiler_errors(compiler: list[str], unit: str) -> list[str]:
    command = [*compiler, "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    result = subprocess.run(command, input=unit, capture_output=True, encoding="utf-8")
    return [result.stderr] if result.returncode != 0 else []


def squeezed(text: str) -> str:
    return "".join(text.split())


def stale_quotations(page: Path) -> Iterator[str]:
    for block in blocks_of(page):
        if block.language == "cpp" and (head := QUOTATION.match(block.code)):
            quoted = block.code[head.end() :]
        elif block.language == "diff" and (head := PATCH.match(block.code)):
            quoted = re.sub(r"(?m)^(\+.*|-)", "", block.code[head.end() :])
        else:
            continue
        path = ROOT / head[1]
        rest = squeezed(path.read_text(encoding="utf-8")) if path.is_file() else ""
        for piece in re.split(r"// \.\.\.|/\* \.\.\. \*/", quoted):
            wanted = squeezed(piece)
            if wanted not in rest:
                yield f"{page}:{block.line}: {head[1]} does not have this:\n{piece}"
                break
            rest = rest[rest.index(wanted) + len(wanted) :]


def patch_errors(compiler: list[str], page: Path) -> list[str]:
    patches = [
        (head[1], block.code[head.end() :])
        for block in blocks_of(page)
        if block.language == "diff" and (head := PATCH.match(block.code))
        if head[1].split("/")[0] in PATCHED_FOLDERS
    ]
    if not patches:
        return []
    with tempfile.TemporaryDirectory() as copy:
        for folder in PATCHED_FOLDERS:
            shutil.copytree(ROOT / folder, Path(copy, folder))
        for name, diff in patches:
            old, new = (re.sub(rf"(?m)^(\{sign}.*\n|.)", "", diff) for sign in "+-")
            before, found, after = Path(copy, name).read_text(encoding="utf-8").rpartition(old)
            if not found:
                return [f"{page}: its diff does not apply to {name}"]
            Path(copy, name).write_text(before + new + after, encoding="utf-8")
        sources = [name for name, _ in patches if name.endswith(".cpp")]
        command = [*compiler, "-std=c++20", "-fsyntax-only"]
        command += [f"-I{folder}/{part}" for folder in PATCHED_FOLDERS for part in (".", "include")]
        command.append("-Icpu/kernels")
        result = subprocess.run(command + sources, cwd=copy, capture_output=True, encoding="utf-8")
    return [result.stderr] if result.returncode != 0 else []


def broken_links(page: Path) -> Iterator[str]:
    text = page.read_text(encoding="utf-8")
    for code in (FENCE, re.compile(r"`[^`\n]*`")):  # a lambda's `[&](x)` is no link
        text = code.sub(lambda found: "\n" * found[0].count("\n"), text)
    for found in LINK.finditer(text):
        if ":" not in found[1] and not (page.parent / unquote(found[1])).exists():
            line = text.count("\n", 0, found.start()) + 1
            yield f"{page}:{line}: the link to {found[1]} leads nowhere"


def pages_of(tree: Path) -> list[Path]:
    patterns = ["README.md", "CONTRIBUTING.md", "docs/*.md"]
    return [page for pattern in patterns for page in sorted(tree.glob(pattern))]


def compile_pages(tree: Path, compiler: list[str]) -> int:
    units = [unit for page in pages_of(tree) for unit in units_of(page, tree)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda unit: compiler_errors(compiler, unit), units)
        problems = [text for errors in results for text in errors]
    print(*problems, f"{len(units)} units, {len(problems)} problems", sep="\n")
    return 1 if problems or not units else 0


def check(compiler: list[str]) -> int:
    pages = pages_of(ROOT)
    problems = [text for page in pages for text in (*broken_links(page), *stale_quotations(page))]
    problems += [text for page in pages for text in patch_errors(compiler, page)]
    print(*problems, f"{len(pages)} pages, {len(problems)} problems", sep="\n")
    headers = [f"-I{folder}" for folder in [ROOT / "include", *public_folders()]]
    return 1 if compile_pages(ROOT, compiler + headers) or problems else 0


def without_times(text: str) -> str:
    return squeezed(re.sub(r"[\d.]+ (ms|GFLOP/s)\b", r"\1", text))


def output_errors(build: Path, block: Block) -> Iterator[str]:
    command, _, shown = block.code.removeprefix("$ ").partition("\n")
    command = command.replace("./run cuda", "tests/with_emulator ./run cuda")  # even beside a GPU
    is_emulated = "with_emulator" in command
    if is_emulated and not (build / "tests/emulator/libcuda.so.1").exists():
        print(f"not run, since this build has no emulator: {command}")
        return
    env = os.environ | {
        "WICK_EMULATOR_DIR": str(build / "tests/emulator"),
        "CUDA_VISIBLE_DEVICES": "0" if is_emulated else "",  # the other outputs are the CPU's
    }

    def program(found: re.Match[str]) -> str:
        """The programs are built already, and perhaps not in build/."""
        folder = "learn" if (ROOT / "learn" / f"{found[1]}.cpp").exists() else "examples"
        return shlex.quote(str(build / folder / found[1]))

    result = subprocess.run(
        re.sub(r"(?:\./run |build/examples/)(\w+)", program, command),
        shell=True,
        cwd=ROOT,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    pieces = [re.escape(without_times(piece)) for piece in re.split(r"(?m)^ *\.\.\.$", shown)]
    if result.returncode != 0 or not re.fullmatch(".*".join(pieces), without_times(result.stdout)):
        yield f"{block.page}:{block.line}: {command} prints this instead:\n{result.stdout}"


def check_output(build: Path, pages: list[Path]) -> int:
    blocks = [block for page in pages for block in blocks_of(page) if block.language == "console"]
    problems = [text for block in blocks for text in output_errors(build, block)]
    print(*problems, f"{len(blocks)} commands, {len(problems)} problems", sep="\n")
    return 1 if problems or not blocks else 0


def main() -> int:
    match sys.argv[1:]:
        case ["check", *compiler] if compiler:
            return check(compiler)
        case ["compile", tree, *compiler] if compiler:
            return compile_pages(Path(tree).resolve(), compiler)
        case ["output", build, *pages]:
            return check_output(Path(build).resolve(), [Path(page) for page in pages])
        case ["definitions", page, output]:
            code = "".join(block.definitions() for block in fragments_of(Path(page)))
            Path(output).write_text(code, encoding="utf-8")
            return 0
        case _:
            print(__doc__, file=sys.stderr)
            return 2


if __name__ == "__main__":
    sys.exit(main())
