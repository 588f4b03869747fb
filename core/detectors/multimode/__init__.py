"""The common and specific subspace method for multimode processes."""
