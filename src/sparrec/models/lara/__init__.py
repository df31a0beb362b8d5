"""LARA: an audience for an item that nobody has seen."""
