"""From a fitted scorer to what users ask for: lists under filters, similar items and audiences."""
