"""What PyTorch does otherwise on CUDA, put in for one thread and with no GPU."""
