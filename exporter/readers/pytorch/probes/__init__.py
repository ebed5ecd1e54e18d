"""What options add to a recording: times, the origin of a NaN, and the backward pass."""
