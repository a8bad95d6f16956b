"""Finds what a public header declares, and the comment that serves each declaration.

    // A comment above serves all that follows it, up to a blank line or the next comment.
    Tensor floor() const;
    Tensor ceil() const;

    Tensor sum() const;  // one at the end of a line serves that name, with its overloads
    Tensor sum(const Dims& dims) const;

A class's comment also serves its constructors and fields, and an enum's its values. Left out are
namespace `detail`, private members, overrides, and the boilerplate of copying and destroying.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

HEADING = re.compile(r"---- (.*?) ----\n*(.*)", re.S)
FOR_TOOLS = re.compile(r"// *(clang-format|NOLINT|namespace)")
CLASSES = {"class_specifier": "class", "struct_specifier": "struct"}
FUNCTIONS_AND_VARIABLES = ("function_definition", "declaration", "field_declaration")


@dataclass
class Declaration:
    kind: str  # the directive that Sphinx has for it, such as "function"
    name: str
    signature: str
    line: int
    note: str = ""  # the comment at the end of its line
    members: list["Group"] = field(default_factory=list)


@dataclass
class Group:
    """Declarations that share a comment. With none, it is a heading and its text."""

    scope: str
    comment: str = ""
    declarations: list[Declaration] = field(default_factory=list)
    heading: str = ""
    is_protected: bool = False


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def uncommented(comment: str) -> str:
    return re.sub(r"(?m)^ *// ?", "", comment)


def descendants(node: Node) -> Iterator[Node]:
    for child in node.children:
        yield child
        yield from descendants(child)


def signature_of(whole: Node, inner: Node) -> str:
    """The declaration as it is written, on one line and without its body."""
    bodies = ("compound_statement", "field_initializer_list", "field_declaration_list")
    ends = [x.start_byte for x in inner.children if x.type in (*bodies, "enumerator_list")]
    text = text_of(whole).encode()[: min([*ends, whole.end_byte]) - whole.start_byte].decode()
    text = " ".join(re.sub(r"//.*|\[\[\w+\]\]|\binline\b", "", text).split())
    return text.rstrip("; ")


def function_or_variable(node: Node, signature: str, scope: str) -> tuple[str, str] | None:
    """Its kind and name, or None if it is boilerplate."""
    owner = scope.split("::")[-1]
    copies = rf"\b({owner}|operator=)\((const )?{owner}(&&?)?( other)?\)"
    deduction_guide = r"(?P<type>\w+)\(.*\) -> (?P=type)<"
    if re.search(rf"= delete$|\boverride\b|~{owner}|{copies}|{deduction_guide}", signature):
        return None
    for part in descendants(node):
        if part.type == "operator_cast":
            return "function", "operator " + text_of(part.child_by_field_name("type"))
        if part.type == "function_declarator":
            return "function", text_of(part.child_by_field_name("declarator"))
    return "var", re.findall(r"\w+", text_of(node.child_by_field_name("declarator")))[0]


def declaration_in(whole: Node, scope: str) -> Declaration | None:
    node = whole.named_children[-1] if whole.type == "template_declaration" else whole
    if node.type == "friend_declaration":
        node = node.named_children[-1]
        if node.type not in FUNCTIONS_AND_VARIABLES:
            return None
    if node.type == "field_declaration" and not node.child_by_field_name("declarator"):
        node = node.named_children[0]  # a type within a class
    name = text_of(node.child_by_field_name("name"))
    body = node.child_by_field_name("body")
    signature = signature_of(whole, node)
    line = whole.start_point.row + 1

    if node.type in (*CLASSES, "enum_specifier"):
        if body is None or name.startswith("std::"):
            return None
        kind = CLASSES.get(node.type, "enum-class")
        members = groups_in(body, f"{scope}::{name}", "private" if kind == "class" else "public")
        signature = re.sub(rf"\b(enum )?(class|struct) (?={name}\b)", "", signature)
        signature = re.sub(r" : private .*", "", signature)
        return Declaration(kind, name, signature, line, members=members)
    if node.type == "enumerator":
        return Declaration("enumerator", name, signature, line)
    if node.type == "alias_declaration":
        return Declaration("type", name, signature.replace("using ", ""), line)
    if node.type == "concept_definition":
        return Declaration("concept", name, re.sub(r"concept (\w+).*", r"\1", signature), line)
    if node.type in FUNCTIONS_AND_VARIABLES:
        found = function_or_variable(node, signature, scope)
        return Declaration(*found, signature, line) if found else None
    if node.type.startswith(("preproc_", "using_", "static_assert")):
        return None
    raise SyntaxError(f"cannot read line {line}, in {scope}: {signature}")


def groups_in(body: Node, scope: str, access: str = "public") -> list[Group]:
    groups = [Group(scope)]
    latest: Declaration | None = None
    last_row = -1
    for node in body.named_children:
        gap, last_row = node.start_point.row - last_row, node.end_point.row
        group = groups[-1]
        if gap > 1 or (gap == 1 and node.type == "comment" and latest):
            groups.append(group := Group(scope))
            latest = None

        if node.type == "access_specifier":
            access = text_of(node)
        elif access == "private" or FOR_TOOLS.match(text_of(node)):
            pass
        elif node.type == "comment" and gap == 0:
            if latest:
                latest.note = uncommented(text_of(node))
                first = group.declarations[0]
                if first.name != latest.name and not first.note:  # it ends the run above it
                    groups.append(
                        Group(scope, "", [group.declarations.pop()], "", group.is_protected)
                    )
        elif node.type == "comment":
            group.comment += uncommented(text_of(node)) + "\n"
        elif node.type == "namespace_definition":
            name = f"{scope}::{text_of(node.child_by_field_name('name'))}".lstrip(":")
            if (inside := node.child_by_field_name("body")) and not name.endswith("::detail"):
                groups += [*groups_in(inside, name), Group(scope)]
        elif latest := declaration_in(node, scope):
            if not group.comment and any(x.name != latest.name for x in group.declarations):
                groups.append(group := Group(scope))
            group.declarations.append(latest)
            group.is_protected = access == "protected"

    for group in groups:
        if found := HEADING.match(group.comment):
            group.heading, group.comment = found.groups()
    return [group for group in groups if group.declarations or group.heading]


def read_header(path: Path) -> list[Group]:
    tree = Parser(Language(tree_sitter_cpp.language())).parse(path.read_bytes())
    return groups_in(tree.root_node, "")


def without_comment(groups: list[Group], owner: str = "") -> Iterator[Declaration]:
    for group in groups:
        is_served = group.comment or any(x.note for x in group.declarations)
        for x in group.declarations:
            is_part_of_owner = owner and (x.name == owner or x.kind in ("var", "enumerator"))
            if not is_served and not is_part_of_owner:
                yield x
            yield from without_comment(x.members, x.name)
