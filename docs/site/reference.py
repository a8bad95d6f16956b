"""A header's page of the API reference, in the directives of Sphinx's C++ domain."""

import itertools
import re
import textwrap

from annotated import Prose
from declarations import Declaration, Group


def directive(name: str, arguments: list[str], body: str = "") -> str:
    rest = "".join(f"{argument}\n" for argument in arguments[1:]) + "\n" + body
    return f".. {name}:: {arguments[0]}\n{textwrap.indent(rest, '   ')}\n"


def raw(html: str) -> str:
    return directive("raw", ["html"], html + "\n") if html else ""


def heading(text: str, prose: Prose) -> str:
    return raw(f'<p class="heading">{prose.inline(text)}</p>') if text else ""


def sentence(note: str) -> str:
    """A comment from the end of a line, made to stand alone. A formula keeps its first letter."""
    opens_with_word = re.match(r"(?!sum |log |ln |min |uint)([a-z]{2,}|a)[,;:]? [\w`]", note)
    return (note[0].upper() + note[1:] if opens_with_word else note).rstrip(".") + "."


def entry(run: list[Declaration], comment: str, prose: Prose) -> str:
    """One directive. Where its declarations have several notes, each note says whose it is."""
    is_one_name = len({x.name for x in run}) == 1
    notes = [sentence(x.note) if is_one_name else f"`{x.name}`: {x.note}." for x in run if x.note]
    body = raw(prose("\n\n".join([comment.rstrip(), *notes])))
    body += "".join(members(x.members, prose) for x in run)
    return directive(f"cpp:{run[0].kind}", [x.signature for x in run], body)


def group_text(group: Group, prose: Prose) -> str:
    # Functions are listed together above their comment. Classes need a directive each.
    runs = itertools.groupby(group.declarations, lambda x: (x.kind, x.name if x.members else ""))
    entries = [list(run) for _, run in runs]
    if len(entries) == 1:
        return entry(entries[0], group.comment, prose)
    return raw(prose(group.comment)) + "".join(entry(run, "", prose) for run in entries)


def members(groups: list[Group], prose: Prose) -> str:
    text = ""
    for is_protected, run in itertools.groupby(groups, lambda group: group.is_protected):
        text += heading("For subclasses", prose) if is_protected else ""
        text += "".join(heading(group.heading, prose) + group_text(group, prose) for group in run)
    return text


def reference(header: str, opening: str, groups: list[Group], prose: Prose) -> str:
    name = header.split("/")[-1]
    text = f"{name}\n{'=' * len(name)}\n\n"
    text += f"``#include <wick/{name}>``, or :doc:`read its source </{header}>`.\n\n"
    text += raw(prose(opening))
    for scope, run in itertools.groupby(groups, lambda group: group.scope):
        text += directive("cpp:namespace", [scope])
        text += f"In namespace ``{scope}``:\n\n" + members(list(run), prose)
    return text
