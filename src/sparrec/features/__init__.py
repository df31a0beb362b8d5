"""Other kinds of knowledge about items, turned into embeddings."""
