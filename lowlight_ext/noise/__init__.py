"""The model of an image's noise, its estimator, and the bound on what may be removed."""
