"""Seeded histories, checked against a model. Each module has `play(seed)`."""
