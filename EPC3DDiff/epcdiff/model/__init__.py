"""The networks, the sampler and the model file."""
