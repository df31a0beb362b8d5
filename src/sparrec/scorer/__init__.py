"""The part of a model that learns and scores, and what it is given to do so."""
