"""Figures, drawn through matplotlib's object API alone so that a thread may draw them."""
