"""ExecuTorch programs (`.pte`), which are read without PyTorch."""
