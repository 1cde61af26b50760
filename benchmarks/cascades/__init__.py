"""What cascades save, beside one call and beside simpler cascades."""
