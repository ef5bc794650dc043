"""Zero-shot learning experiments on Ray, Optuna and MLflow."""
