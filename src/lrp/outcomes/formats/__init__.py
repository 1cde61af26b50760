"""One reader for each family of table formats. Use them through `lrp.outcomes.tables`."""
