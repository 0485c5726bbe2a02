"""A project's store: its arrays, tables and model files, and the keys under which they are stored."""
