"""The model kinds, as algorithms on arrays."""
