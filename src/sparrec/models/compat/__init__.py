"""The modules that the manual of version 0.2 named, which import as `sparrec.models.NAME`."""
