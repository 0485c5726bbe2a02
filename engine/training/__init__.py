"""The built-in model kinds, one package each, and the training stage and versioning that all kinds share."""
