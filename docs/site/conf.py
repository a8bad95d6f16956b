"""Sphinx's settings. build_site.py gathers the pages, and runs Sphinx on them."""

from collections.abc import Iterator

from sphinx.application import Sphinx
from sphinx.domains.cpp import CPPDomain

project = html_title = "Wick"
extensions = ["myst_parser"]

myst_heading_anchors = 4  # the same anchors as on GitHub
myst_ref_domains = ["std"]  # a link leads to a page, and never to a C++ name
highlight_language = "none"
smartquotes = False  # they would turn the -- of a flag into a dash
cpp_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

# Furo takes its fonts from the reader's system, and Sphinx's search needs no server.
html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = html_show_copyright = html_use_index = False


class WithoutParameters(CPPDomain):
    """Otherwise a search for `cumprod` also finds `cumprod::dim`."""

    def get_objects(self) -> Iterator[tuple[str, str, str, str, str, int]]:
        return (entry for entry in super().get_objects() if not entry[2].endswith("Param"))


def setup(app: Sphinx) -> None:
    app.add_domain(WithoutParameters, override=True)
