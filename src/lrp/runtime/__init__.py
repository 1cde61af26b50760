"""The one runtime under the library, the sidecar and the gateway."""
