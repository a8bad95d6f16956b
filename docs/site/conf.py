"""Sphinx's settings. build_site.py gathers the pages, and runs Sphinx on them."""

from collections.abc import Iterator

from docutils import nodes
from math_core import LatexToMathML
from sphinx.application import Sphinx
from sphinx.domains.cpp import CPPDomain
from sphinx.writers.html5 import HTML5Translator

project = html_title = "Wick"
extensions = ["myst_parser"]

myst_heading_anchors = 4  # the same anchors as on GitHub
myst_ref_domains = ["std"]  # a link leads to a page, and never to a C++ name
highlight_language = "none"
smartquotes = False  # they would turn the -- of a flag into a dash
cpp_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

# As on GitHub, the dollar signs in "$5 or $6" and "$ a $" do not make a formula.
myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_space = myst_dmath_allow_digits = False
html_math_renderer = "mathml"

# Furo takes its fonts from the reader's system, and Sphinx's search needs no server.
html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = html_show_copyright = html_use_index = False


class WithoutParameters(CPPDomain):
    """Otherwise a search for `cumprod` also finds `cumprod::dim`."""

    def get_objects(self) -> Iterator[tuple[str, str, str, str, str, int]]:
        return (entry for entry in super().get_objects() if not entry[2].endswith("Param"))


def write_mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    """Browsers typeset MathML themselves, so a formula needs no script."""
    is_block = isinstance(node, nodes.math_block)
    mathml = LatexToMathML().convert_with_local_state(node.astext(), displaystyle=is_block)
    writer.body.append(mathml)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.add_domain(WithoutParameters, override=True)
