"""The process of the private Prefect server. Its arguments are its home and a listening socket."""

import socket
import sys

if __name__ == "__main__":
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(final=True), log_level="warning", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
