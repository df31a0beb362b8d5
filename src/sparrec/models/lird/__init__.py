"""LIRD: whole lists that pay off over a visit."""
