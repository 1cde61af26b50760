"""`lrp serve` under load. See `__main__`."""
