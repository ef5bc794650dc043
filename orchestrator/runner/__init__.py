"""Turning a chain of stages into jobs, and running a job."""
