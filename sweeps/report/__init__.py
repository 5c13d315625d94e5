"""This package presents a sweep's results as text, tables, figures and an HTML report."""
