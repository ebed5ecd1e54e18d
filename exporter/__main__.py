"""`python -m exporter` is the `tbexport` command."""

from exporter.cli import main

main()
