"""The inputs of each capture's recipes, derived from the settings and plugins."""
