"""Stages, studies, the store and metrics: what every other layer builds on."""
