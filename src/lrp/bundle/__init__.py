"""Write, load, verify and sign bundles."""
