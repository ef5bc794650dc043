"""Rounds of trials, proposed by Optuna in a repeatable order."""
