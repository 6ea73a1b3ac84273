"""The scheduler: a pure core, the backends that drive it, a store and an HTTP API."""
