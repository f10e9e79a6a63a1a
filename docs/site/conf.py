"""The manual as a site: uv run --group docs sphinx-build -W -c docs/site docs build/manual."""

from importlib.metadata import version as installed_version
from pathlib import Path

project = "ppmle"
release = installed_version("ppmle")

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
]
exclude_patterns = ["site"]
templates_path = [str(Path(__file__).with_name("templates"))]

# GitHub's anchors, so that one link works both there and on the site.
myst_heading_anchors = 4
smartquotes = False  # it would turn an option's two hyphens into a dash

default_role = "literal"  # docstrings put code between single backticks
autosummary_ignore_module_all = False  # every public name gets a page, with no list to keep
autosummary_imported_members = True
autodoc_typehints = "none"  # the docstrings give the types, in a reader's terms
autodoc_member_order = "bysource"
numpydoc_class_members_toctree = False  # a class has its members on its own page
copybutton_exclude = ".gp, .go"  # prompts and output

html_theme = "furo"
html_title = "ppmle"
html_show_copyright = False
html_static_path = ["manual.css"]
html_css_files = ["manual.css"]
html_theme_options = {
    "light_css_variables": {"color-brand-primary": "#0b5f94", "color-brand-content": "#0b5f94"},
}
