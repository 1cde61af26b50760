"""Keep a policy good after launch: report, promote, compare, watch drift, plan, join."""
