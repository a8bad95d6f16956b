"""Usage: lint_commands.py BUILD [FILE...]

Writes BUILD/lint/compile_commands.json as clang-tidy needs it, and prints the files to run it on.

Three quarters of clang-tidy's time on a source goes on the standard headers. So sources that the
build compiles together are linted together: one is the main file, and `-include` adds the others.
"""

import json
import os
import re
import sys
from pathlib import Path

# The commands are GCC's. Clang lacks two of the flags, and cannot read the precompiled header.
NOT_FOR_CLANG = re.compile(
    r" -fno-gnu-unique| -fpeel-loops| -fpch-preprocess| -include common\.hpp"
)

# clang-tidy looks for unused using-declarations and namespace aliases in the main file alone.
NEEDS_TO_BE_MAIN = re.compile(r"^ *(using [\w:]+[;,]|namespace \w+ =)", re.MULTILINE)


def sources_of(build: Path, file: str) -> list[str]:
    """A unity file stands for the sources that it includes."""
    if not re.search(r"-unity\d+\.cpp$", file):
        return [file]
    included = re.findall(r"#include *<(.*)>", (build / file).read_text(encoding="utf-8"))
    return [os.path.relpath((build / file).parent / name, build) for name in included]


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    wanted = {os.path.relpath(file, build) for file in sys.argv[2:]}
    flags_of: dict[str, str] = {}
    groups: list[list[str]] = []
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        if "libfor-editors" in entry["output"]:
            continue
        together: list[str] = []
        for source in sources_of(build, entry["file"]):
            if source in wanted and source not in flags_of:
                if NEEDS_TO_BE_MAIN.search((build / source).read_text(encoding="utf-8")):
                    groups.append([source])
                else:
                    together.append(source)
            flags = NOT_FOR_CLANG.sub("", entry["command"]).removesuffix(entry["file"])
            flags_of.setdefault(source, flags)
        groups += [together] if together else []

    # The stand-in of an absent part borrows the flags of the nearest source.
    for source in sorted(wanted - flags_of.keys()):
        if source.endswith("absent.cpp"):
            nearest = max(flags_of, key=lambda other: len(os.path.commonpath([other, source])))
            flags_of[source] = flags_of[nearest]
            groups.append([source])

    commands = []
    for first, *others in groups:
        # In the reverse of the build's order, a source cannot lean on an earlier one's includes.
        includes = "".join(f" -include {other}" for other in reversed(others))
        command = flags_of[first] + first + includes
        commands.append({"directory": str(build), "file": first, "command": command})
    (build / "lint").mkdir(exist_ok=True)
    (build / "lint/compile_commands.json").write_text(json.dumps(commands), encoding="utf-8")
    for first, *_ in groups:
        print(os.path.relpath(build / first))


if __name__ == "__main__":
    main()
