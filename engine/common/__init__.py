"""Helpers that every layer of the engine may import."""
