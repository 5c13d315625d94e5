"""Telling a sweep's result: in words and tables, and as a page."""
