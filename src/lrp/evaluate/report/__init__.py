"""The report as a page and as a few lines of text."""
