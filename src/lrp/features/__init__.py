"""Embedders and scalars: the one feature builder."""
