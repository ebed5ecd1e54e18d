"""The `tbexport` command."""
