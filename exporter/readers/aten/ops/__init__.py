"""What PyTorch's functions and ATen's ops mean, for all of its readers. This needs no PyTorch."""
