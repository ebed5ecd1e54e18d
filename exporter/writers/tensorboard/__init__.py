"""The GraphDef that TensorBoard's graph dashboard draws, and the event files that hold it."""
