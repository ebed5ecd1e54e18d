"""One sub-package for each framework. These names are what a reader of your own needs."""

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, ObjectReader, Request

__all__ = ["FileReader", "ModelFile", "ObjectReader", "Request"]
