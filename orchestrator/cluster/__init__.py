"""Running jobs on Ray Tune and Ray Train."""
