#!/usr/bin/env python3
"""Remakes the course's pictures, some from what `./run trace_tour` prints. It needs Graphviz."""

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


def worked_tape(values: dict[str, str], edges: list[tuple[str, str, str]]) -> str:
    """Nodes with their values. Each edge is (op, input, the gradient that goes back along it)."""
    ops = {op for op, _, _ in edges}
    dot = "".join(
        f'{name} [label="{text}", fillcolor="{"white" if name in ops else COLOURS[4]}"];\n'
        for name, text in values.items()
    )
    dot += "".join(f'{to} -> {op} [label=" {gradient} "];\n' for op, to, gradient in edges)
    edge = 'dir=back, color="#b3261e", fontcolor="#b3261e", fontname=Helvetica, fontsize=11'
    legend = "Values are computed from left to right. Gradients, in red, go back along the edges."
    return f"""digraph tape {{
        rankdir=LR; ranksep=0.3; label="\\n{legend}";
        node [shape=box, style="filled,rounded"]; edge [{edge}];\n{dot}}}"""


def scalar() -> str:
    values = {
        "w": r"leaf\nw = 2",
        "b": r"leaf\nb = 1",
        "p": r"mul\np = w * 5 = 10",
        "y": r"add\ny = p + b = 11",
        "e": r"sub\ne = y - 8 = 3",
        "loss": r"mul\nloss = e * e = 9",
    }
    edges = [("loss", "e", "3"), ("loss", "e", "3"), ("e", "y", "dy = 6"), ("y", "p", "dp = 6")]
    return worked_tape(values, [*edges, ("y", "b", "db = 6"), ("p", "w", "dw = 30")])


def twice() -> str:
    values = {
        "x": r"leaf\nx = [1, 2]",
        "h": r"mul\nh = [3, 6]",
        "square": r"square\n[9, 36]",
        "add": r"add\n[12, 42]",
        "sum": r"sum\nloss = 54",
    }
    edges = [("sum", "add", "[1, 1]"), ("add", "square", "[1, 1]"), ("add", "h", "[1, 1]")]
    return worked_tape(values, [*edges, ("square", "h", "[6, 12]"), ("h", "x", "[21, 39]")])


def tile() -> str:
    def matrix(name: str, rows: range, columns: range, colour: str, caption: str) -> str:
        def cell(i: int, j: int) -> str:
            fill = colour if i in rows and j in columns else "white"
            return f'<td width="16" height="16" fixedsize="true" bgcolor="{fill}"></td>'

        cells = "".join(f"<tr>{''.join(cell(i, j) for j in range(8))}</tr>" for i in range(8))
        table = f'<table border="0" cellborder="1" cellspacing="0" color="gray">{cells}</table>'
        rows_of_label = f"<tr><td>{table}</td></tr><tr><td><b>{name}</b>: {caption}</td></tr>"
        return f'{name} [label=<<table border="0">{rows_of_label}</table>>];\n'

    dot = matrix("a", range(4), range(2, 3), "#7db7e8", "4 loads")
    dot += matrix("b", range(2, 3), range(4, 8), "#8fcf86", "4 loads")
    dot += matrix("c", range(4), range(4, 8), "#f7bd63", "16 multiply-adds")
    dot += 'times [label="x", fontsize=18]; is [label="=", fontsize=18];\n'
    dot += "a -> times -> b -> is -> c [style=invis];\n"
    return f"digraph tile {{\nrankdir=LR; ranksep=0.15; node [shape=plain];\n{dot}}}"


def caches() -> str:
    """The memory hierarchy of a desktop or server processor, in round numbers."""
    levels = [
        ("Registers", "2 KB, no wait"),
        ("L1 cache", "32 KB, 4 cycles"),
        ("L2 cache", "1 MB, 15 cycles"),
        ("L3 cache", "32 MB, 50 cycles"),
        ("Main memory", "32 GB, 300 cycles"),
    ]
    boxes = [
        f'{i} [label=<<b>{name}</b><br/>{cost}>, width={1.3 + 0.65 * i}, fillcolor="{COLOURS[i]}"];'
        for i, (name, cost) in enumerate(levels)
    ]
    return f"""digraph caches {{
        ranksep=0.1; label="\\nTypical sizes, and typical waits for one load";
        node [shape=box, style=filled]; edge [dir=both, fontname=Helvetica, fontsize=11];
        subgraph cluster_core {{
            label="In each core"; labeljust=l; color=gray; {" ".join(boxes[:3])}
        }}
        subgraph cluster_shared {{
            label="Shared by the cores"; labeljust=l; color=gray; {" ".join(boxes[3:])}
        }}
        0 -> 1 [label="  loads, stores"]; 1 -> 2 -> 3 -> 4 [label="  64-byte lines"];
    }}"""


def gpu() -> str:
    """The positions are in points, and keep the drawing narrow enough for a phone."""

    def table(rows: list[str], options: str = 'border="0" cellborder="1"') -> str:
        cells = "".join(f"<tr>{row}</tr>" for row in rows)
        return f'<table cellspacing="0" {options}>{cells}</table>'

    def panel(title: str, *parts: str) -> str:
        rows = [f"<td>{part}</td>" for part in (f"<b>{title}</b>", *parts)]
        return table(rows, 'border="1" cellborder="0" cellpadding="2"')

    def strips(count: int, width: int, colour: str, rows: int = 1) -> str:
        cell = f'<td width="{width}" height="9" fixedsize="true" bgcolor="{colour}"></td>'
        options = 'border="0" cellborder="1" cellpadding="0" color="gray45"'
        return table([cell * count] * rows, options)

    def blocks(*numbers: int) -> str:
        return table(
            ["".join(f'<td bgcolor="{COLOURS[1 + 2 * (i % 2)]}">block {i}</td>' for i in numbers)]
        )

    def multiprocessor(i: int) -> str:
        warps = ["warps of 32 lanes", strips(32, 4, COLOURS[1 + 2 * i], rows=4)]
        registers = ["registers of each lane", strips(32, 4, COLOURS[0])]
        shared = ["shared memory,<br/>in 32 banks", strips(32, 4, COLOURS[5])]
        return panel(f"Multiprocessor {i}", blocks(i, i + 2), *warps, *registers, *shared)

    memory = panel("Global memory", "sectors of 32 bytes", strips(6, 32, COLOURS[4]))
    return f"""digraph gpu {{
        layout=neato; inputscale=72; node [shape=plain]; edge [fontname=Helvetica, fontsize=11];
        host [pos="10,192!", shape=box, width=0.5, height=5.1, style=filled, fillcolor=gray92,
              label=<<b>Host</b><br/>(CPU)>];
        grid [pos="204,350!", label=<{panel("A grid", blocks(0, 1, 2, 3))}>];
        left [pos="130,218!", label=<{multiprocessor(0)}>];
        right [pos="278,218!", label=<{multiprocessor(1)}>];
        cache [pos="204,96!", shape=box, width=3.9, height=0.3, label=<<b>L2 cache</b>>];
        memory [pos="204,34!", label=<{memory}>];
        node [shape=point, style=invis, width=0];
        launch [pos="34,350!"]; copy [pos="34,34!"];
        launch -> grid [label=launch]; grid -> {{left, right}};
        edge [dir=both]; {{left, right}} -> cache -> memory; copy -> memory [label=copy];
        label="\\nA large GPU has over a hundred multiprocessors.";
    }}"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(HERE.parents[1] / "run"), "trace_tour", folder]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        draw("tape", Path(folder, "tape.dot").read_text(), "-Grankdir=LR", "-Granksep=0.35")
    draw("views", views(output))
    draw("fusion", fusion(output))
    draw("scalar", scalar())
    draw("twice", twice())
    draw("tile", tile())
    draw("caches", caches())
    draw("gpu", gpu())


if __name__ == "__main__":
    main()
