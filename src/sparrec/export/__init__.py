"""A model in open formats, for serving it without sparrec."""
