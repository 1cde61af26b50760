"""What routing saves on real outcomes, beside its peers."""
