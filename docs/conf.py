"""The site that `make docs` builds with Sphinx. The pages are plain Markdown, without its marks."""

import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import forge
from experiments import api_reference

project, release = "Forge", forge.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 3
default_role = "literal"  # docstrings put code between single backticks
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"
html_theme, html_title = "furo", "Forge"
html_copy_source = html_show_copyright = smartquotes = False
html_show_search_summary = False  # a page that is opened as a file may not fetch the excerpts


def for_the_site(app, page, source):
    """Put whole docstrings on the API's page, and make the sidebar from the index's lists."""
    if page == "reference/api":
        source[0] = api_reference.page(api_reference.in_full)
    elif page == "index":
        for group, links in re.findall(r"^## (.*)\n([^#]*)", source[0], re.M):
            entries = "\n".join(re.findall(r"^- \[.*?\]\((.*?)\.md\)", links, re.M))
            source[0] += f"\n```{{toctree}}\n:caption: {group}\n:hidden:\n{entries}\n```\n"


def setup(app):
    app.connect("source-read", for_the_site)
