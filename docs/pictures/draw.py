#!/usr/bin/env python3
"""Remakes the pictures in this folder from what `./run trace_tour` prints. It needs Graphviz."""

import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
STYLE = ["-Gfontname=Helvetica", "-Nfontname=Helvetica", "-Gfontsize=12", "-Nfontsize=11"]
COLOURS = ["#fbd5cf", "#fde6bd", "#f6f4b8", "#cfeccb", "#cbe3f7", "#e0d4f3"]


def draw(name: str, dot: str, *flags: str) -> None:
    command = ["dot", "-Tsvg", *STYLE, "-Earrowsize=0.7", *flags, "-o", str(HERE / f"{name}.svg")]
    subprocess.run(command, input=dot, text=True, check=True)


def grid(values: list[int], columns: int) -> str:
    cells = [f'<td width="26" height="26" bgcolor="{COLOURS[v]}">{v}</td>' for v in values]
    rows = "".join(
        f"<tr>{''.join(cells[i : i + columns])}</tr>" for i in range(0, len(cells), columns)
    )
    return f'<table border="0" cellborder="1" cellspacing="0">{rows}</table>'


def views(output: str) -> str:
    """The storage holds 0 to 5, so each value is its own place, and the first is the offset."""
    dot = f"storage [label=<{grid(list(range(6)), 6)}>, xlabel=<storage  >];\n"
    pattern = r"(?m)^(.*): shape \[\d+, (\d+)\], strides (.*), reads (.*)$"
    for i, (name, columns, strides, reads) in enumerate(re.findall(pattern, output)):
        values = [int(value) for value in reads.split()]
        dot += f"name{i} [label=< <b>{name}</b><br/>strides {strides}, offset {values[0]} >];\n"
        dot += f"grid{i} [label=<{grid(values, int(columns))}>];\n"
        dot += f"storage -> name{i} [minlen=3]; name{i} -> grid{i};\n"
    return f"digraph views {{\nranksep=0.1; node [shape=plain]; edge [style=invis];\n{dot}}}"


def listing(title: str, lines: list[str], other: list[str]) -> str:
    """Instructions as boxes, joined by what they read. Those that fusion changed are coloured."""

    def label(line: str) -> str:
        shape = re.findall(r"\[.*?\]", line)[0] if line.startswith(("matmul", "sum")) else ""
        return "\\n".join([f"{line.split()[0]} {shape}", *re.findall(r"\{(.*)\}", line)])

    dot = ""
    writers: dict[str, str] = {}
    for i, line in enumerate(lines):
        box = f'"{title} {i}"'
        colour = "white" if label(line) in map(label, other) else COLOURS[1]
        dot += f'{box} [label="{label(line)}", fillcolor="{colour}"];\n'
        writes, reads = (re.findall(r"\bs\d+", side) for side in line.split("<-"))
        dot += "".join(f"{writers[name]} -> {box};\n" for name in reads if name in writers)
        writers.update(dict.fromkeys(writes, box))
    return f'subgraph "cluster {title}" {{\nlabel="{title}: {len(lines)}"; color=gray;\n{dot}}}\n'


def fusion(output: str) -> str:
    plan = output.split("  as queued\n")[1].split("\n\n")[0]
    before, after = (re.findall(r"(?m)^ +(.*)", part) for part in plan.split("  as launched\n"))
    both = listing("As queued", before, after) + listing("As launched", after, before)
    return f"digraph fusion {{\nranksep=0.25; node [shape=box, style=filled, height=0.3];\n{both}}}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(HERE.parents[1] / "run"), "trace_tour", folder]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        draw("tape", Path(folder, "tape.dot").read_text(), "-Grankdir=LR", "-Granksep=0.35")
    draw("views", views(output))
    draw("fusion", fusion(output))


if __name__ == "__main__":
    main()
