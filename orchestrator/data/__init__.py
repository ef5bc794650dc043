"""Data sets, their folds, and their images and features."""
