"""The engine. `Project` is its entry point; every kernel and model also works on plain arrays."""

import lazy_loader

# The names in __init__.pyi are imported on first access, so that workers do not load the query layer.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
