"""Explanations: each factor's score for an item after a history, and a sentence with the evidence."""
