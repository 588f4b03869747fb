"""From history to a model. `pipeline` calls the rest in order."""
