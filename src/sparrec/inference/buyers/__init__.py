"""Likely buyers: audiences for items that have sold, from the log's own sales and whatever the model."""
