"""Knowing which code made a result, so that no result is served for other code."""
