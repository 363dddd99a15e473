"""The REST API and the web UI. Each module or package here that defines `ROUTES` is served."""
