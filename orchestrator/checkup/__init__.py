"""The checks behind `python -m orchestrator.doctor`."""
