#!/usr/bin/env python3
"""Builds and runs the exercises, in a configured build/. `./run exercises` starts it.

An exercise is solved if it compiles, prints "Solved." and ends with status 0. Its solution is only
the lines that replace those between the exercise's two marks.
"""

import argparse
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build"
SECONDS = 30  # an exercise that runs for longer is taken to be stuck
MOST_OUTPUT = 20_000  # characters that are kept of what an exercise prints
YOUR_CODE = re.compile(r"(?s)(?<=// ---- Your code ----\n).*(?=^ *// ---- End of your code)", re.M)

SOLVED = "solved"
UNSOLVED = "not solved yet"
NO_TOOLKIT = "needs the CUDA Toolkit"


@dataclass
class Outcome:
    state: str
    output: str = ""


def ninja(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["ninja", "-C", str(BUILD), *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")


def targets_of(name: str) -> list[str]:
    suffix = ".exe" if sys.platform == "win32" else ""
    return [f"learn/exercises/{name}{suffix}", *(["emulator"] if "cuda" in name else [])]


def lacks_toolkit(name: str) -> bool:
    return "cuda" in name and ninja("-t", "query", "emulator").returncode != 0


def run(name: str) -> Outcome:
    launcher = [str(ROOT / "tests/with_emulator")] if "cuda" in name else []
    command = [*launcher, str(BUILD / "learn/exercises" / name)]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout
        start = time.monotonic()
        deadline = threading.Timer(SECONDS, process.kill)
        deadline.start()
        output = process.stdout.read(MOST_OUTPUT)  # one that prints on is ended by the closed pipe
    deadline.cancel()
    match process.returncode:
        case 0 if output.endswith("Solved.\n"):
            return Outcome(SOLVED, output)
        case _ if len(output) == MOST_OUTPUT:
            return Outcome("prints too much", output[:1000] + "\n...\n")
        case _ if time.monotonic() - start >= SECONDS:
            return Outcome(f"did not end in {SECONDS} seconds", output)
        case status if status < 0:
            return Outcome(f"crashed ({signal.strsignal(-status)})", output)
        case _:
            return Outcome(UNSOLVED, output)


def judge(names: list[str]) -> list[Outcome]:
    """All are built side by side. Each is then asked for alone, which gives its own errors."""
    possible = [name for name in names if not lacks_toolkit(name)]
    targets = [target for name in possible for target in targets_of(name)]
    if targets and "libwick.a" in ninja("-n", *targets).stdout:
        print("Building Wick first, which takes some minutes.", file=sys.stderr)
    if len(possible) > 1:
        ninja("-k", "0", *targets)

    def outcome(name: str) -> Outcome:
        if name not in possible:
            advice = "Install version 12 or later (docs/cuda.md), delete build/, and try again.\n"
            return Outcome(NO_TOOLKIT, advice + "It needs no GPU.\n")
        built = ninja(*targets_of(name))
        if built.returncode == 0:
            return run(name)
        noise = r"(?m)^(ninja: (Entering|build stopped)|\[\d+/\d+\]|FAILED: .*\n).*\n"
        return Outcome("does not compile", re.sub(noise, "", built.stdout + built.stderr))

    return [outcome(name) for name in names]


def title_of(name: str) -> str:
    head = re.match(r"// Exercise \d+: ([^.]*)", (HERE / f"{name}.cpp").read_text(errors="replace"))
    return head[1] if head else name


def show_progress(names: list[str]) -> int:
    states = [outcome.state for outcome in judge(names)]
    for name, state in zip(names, states, strict=True):
        print(f"{int(name[:2]):2}  {title_of(name):48}{state}")
    print(f"\n{states.count(SOLVED)} of {len(names)} solved.")
    for name, state in zip(names, states, strict=True):
        if state != SOLVED:
            number = int(name[:2])
            print(
                f"Next: edit learn/exercises/{name}.cpp, and try it with ./run exercises {number}"
            )
            break
    return 0


def show_one(name: str) -> int:
    [outcome] = judge([name])
    if outcome.state not in (SOLVED, UNSOLVED):
        outcome.output += f"learn/exercises/{name}.cpp: {outcome.state}\n"
    print(outcome.output, end="")
    return 0 if outcome.state == SOLVED else 1


def verify(names: list[str]) -> int:
    """As given, an exercise must run to its end and fail a check. A crash would teach nothing."""
    wanted = {name: UNSOLVED for name in names} | {f"{name}_solved": SOLVED for name in names}
    problems = 0
    for name, outcome in zip(wanted, judge(list(wanted)), strict=True):
        print(f"{name}: {outcome.state}")
        is_right = outcome.state == wanted[name] and outcome.output.lower().endswith(
            f"{wanted[name]}.\n"
        )
        if not is_right and outcome.state != NO_TOOLKIT:
            print(f"It should be {wanted[name]}. It printed:\n{outcome.output}")
            problems += 1
    return 1 if problems else 0


def splice(exercise: Path, solution: Path) -> int:
    code, count = YOUR_CODE.subn(lambda _: solution.read_text(), exercise.read_text())
    if count != 1:
        sys.exit(f"{exercise} has lost the marks round its learner's code.")
    print(code, end="")
    return 0


def main() -> int:
    names = sorted(path.stem for path in (HERE / "solutions").glob("*.inc"))
    parser = argparse.ArgumentParser(
        prog="./run exercises", description="Says which exercises are solved, and which is next."
    )
    numbers = range(1, len(names) + 1)
    parser.add_argument("number", nargs="?", type=int, choices=numbers, help="run only this one")
    parser.add_argument(
        "--verify",
        action="store_true",
        help="check that each fails as given, and passes with its solution",
    )
    parser.add_argument("--splice", nargs=2, type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.splice:
        return splice(*arguments.splice)
    if arguments.number:
        names = [names[arguments.number - 1]]
    if arguments.verify:
        return verify(names)
    return show_one(names[0]) if arguments.number else show_progress(names)


if __name__ == "__main__":
    sys.exit(main())
