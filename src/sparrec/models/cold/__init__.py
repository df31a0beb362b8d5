"""Models that know an item by its attributes alone, and so can place one that nobody has seen."""
