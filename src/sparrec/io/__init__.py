"""Files and tables, in and out. Import from its modules: some of them must load without a dataframe library.

Reading starts in `events`: `tables` turns a source into a `Table`, `columns` finds each column's role, `rows` parses
them, and `assemble` sorts them into an `EventLog`. `out_of_core` takes a large log through the same steps in chunks.
Model files are `archive`'s, and tables of results are `write`'s.
"""
