"""A whole model as a torch module, and as files for other programs."""
