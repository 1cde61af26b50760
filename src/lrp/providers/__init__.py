"""The one client for paid calls, with its spending limit. Fanout and the judge both use it."""
