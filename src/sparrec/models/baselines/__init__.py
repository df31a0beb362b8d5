"""Simple baselines and established models, for the core methods to be measured against."""
