"""The HTTP API: JSON over a Unix socket or TLS. `routing` says how a route is written."""
