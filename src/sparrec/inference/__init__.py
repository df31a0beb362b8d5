"""From a fitted scorer to what users ask for: lists under filters, similar items, audiences and explanations."""
