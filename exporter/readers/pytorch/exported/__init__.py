"""Programs made by `torch.export`, read from their JSON form. Only `live` needs PyTorch."""
