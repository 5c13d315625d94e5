"""The pages' templates. All that goes into one is escaped."""

import jinja2

from sweeps.config.search_space import short

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("sweeps.report", "."), autoescape=True)
TEMPLATES.filters["short"] = short
