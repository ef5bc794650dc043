"""Predicting with the model folder of a final run. No Ray is needed."""
