"""Outcome tables, row files, prices, importers, the split and near-duplicate removal."""
