"""Prints a build's compile commands as clang-tidy needs them: one for each source file."""

import json
import os
import re
import sys
from pathlib import Path

# The commands are GCC's. Clang lacks two of the flags, and cannot read the precompiled header.
NOT_FOR_CLANG = re.compile(
    r" -fno-gnu-unique| -fpeel-loops| -fpch-preprocess| -include common\.hpp"
)


def sources_of(build: Path, file: str) -> list[str]:
    """A unity file stands for the sources that it includes."""
    if not re.search(r"-unity\d+\.cpp$", file):
        return [file]
    included = re.findall(r"#include *<(.*)>", (build / file).read_text(encoding="utf-8"))
    return [os.path.relpath((build / file).parent / name, build) for name in included]


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        for source in sources_of(build, entry["file"]):
            command = NOT_FOR_CLANG.sub("", entry["command"]).removesuffix(entry["file"]) + source
            commands[source] = {"directory": str(build), "file": source, "command": command}
    json.dump(list(commands.values()), sys.stdout)


if __name__ == "__main__":
    main()
