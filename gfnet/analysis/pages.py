"""Fills the HTML templates. A page is one file that loads nothing and runs nothing."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("gfnet.analysis"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["percent"] = lambda share: f"{100 * share:.1f}"
_TEMPLATES.filters["signed"] = lambda number: f"{number:+.2f}"
_TEMPLATES.filters["thousands"] = lambda count: f"{count:,}"


def render(page: str, **values: Any) -> bytes:
    """The UTF-8 of `templates/PAGE.html`, filled with these values. A lone surrogate becomes "?"."""
    template = _TEMPLATES.get_template(f"{page}.html")
    return template.render(values).encode(errors="replace")
