"""MFGAN: the next item, and why."""
