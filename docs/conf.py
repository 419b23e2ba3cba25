"""Sphinx's settings."""

import sm_ei

project, release, copyright = "sm_ei", sm_ei.__version__, "the sm_ei developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "alphabetical"
napoleon_use_ivar = True
html_theme = "furo"
exclude_patterns = ["_build"]
