"""Checks who includes what, beyond what the build's include paths can.

The framework includes no extra. An extra includes just those internal headers of the framework that
its row in docs/architecture.md lists. Nobody gets round the include paths with a `../`.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from sizes import FRAMEWORK, ROOT, sources_in

INCLUDE = re.compile(r'^#\s*include\s*(["<])([^">]+)', re.M)


def includes_of(folder: str) -> Iterator[tuple[Path, bool, str]]:
    """Each file, with whether an include is in quotes, and the name that it gives."""
    for file in sources_in(folder):
        for mark, name in INCLUDE.findall(file.read_text(encoding="utf-8")):
            yield file, mark == '"', name


def problems() -> Iterator[str]:
    beyond = [*ROOT.glob("extras/*/include/wick/*"), *ROOT.glob("include/wick/*")]
    forbidden = {f"wick/{header.name}" for header in beyond}
    for folder in [*FRAMEWORK, "extras"]:
        for file, _, name in includes_of(folder):
            if "../" in name or (folder != "extras" and name in forbidden):
                yield f"{file.relative_to(ROOT)} may not include {name}"

    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    for extra in sorted(path.name for path in (ROOT / "extras").iterdir() if path.is_dir()):
        row = re.search(rf"^\| `extras/{extra}/` .*\|([^|]*)\|$", page, re.M)
        listed = re.findall(r"`(.+?)`", row[1]) if row else []
        used = {
            name
            for file, is_quoted, name in includes_of(f"extras/{extra}")
            if is_quoted and not (file.parent / name).exists()
        }
        # The page gives a header's whole path, and an include leaves out the top folder.
        for name in sorted(used - {path.partition("/")[2] for path in listed}):
            yield f"extras/{extra} includes {name}, which docs/architecture.md does not list for it"
        for path in listed:
            if path.partition("/")[2] not in used or not (ROOT / path).exists():
                yield f"docs/architecture.md lists {path} for extras/{extra}, which does not use it"


def main() -> int:
    found = list(problems())
    print(*found, f"{len(found)} problems", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
