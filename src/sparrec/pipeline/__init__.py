"""The second stage: candidates, their pair features, and the networks that re-rank them."""
