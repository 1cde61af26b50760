"""`lrp auto`: sample, mirror, grade, fit, confirm, ramp and audit, with nobody at the keyboard."""
