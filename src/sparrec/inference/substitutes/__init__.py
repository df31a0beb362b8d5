"""Substitutes: the items that are bought instead of one, and not with it."""
