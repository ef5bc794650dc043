"""Progress, plans and results, for a terminal or a notebook."""
