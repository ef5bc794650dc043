"""One module an output format. Each keeps the names of studies and classes as text."""
