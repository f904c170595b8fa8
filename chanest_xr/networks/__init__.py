"""Neural networks as estimators, whatever runs them. Nothing here imports torch."""
