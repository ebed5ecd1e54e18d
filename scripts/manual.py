"""Run the manual's examples, and paste in what they print: `python -m scripts.manual [PAGE...]`."""

import sys
import tempfile
from pathlib import Path

from tests.support.manual import PAGES, has_examples, with_real_output

if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or filter(has_examples, PAGES):
        with tempfile.TemporaryDirectory() as folder:
            page.write_text(with_real_output(page, Path(folder)), encoding="utf-8")
