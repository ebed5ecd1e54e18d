"""What options add to a recording: times, the tensors' statistics, and the backward pass."""
