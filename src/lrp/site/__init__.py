"""A site: all that the gateways, the learner and the people of `lrp auto` share."""
