"""Choose the requests on which to grade a new target."""
