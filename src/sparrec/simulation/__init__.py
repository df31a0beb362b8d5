"""User simulators, and synthetic shops."""
