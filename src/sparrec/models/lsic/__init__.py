"""LSIC: lasting taste, current trends and pictures in one top-N."""
