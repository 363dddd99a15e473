"""The base class of the services: the operations that the CLI and the server need beyond `Hub`."""

from goldhub.api.hub import Hub


class HubService:
    """Acts on the project and database of `hub`, as its user. Instances are cheap: create one for each call."""

    def __init__(self, hub: Hub) -> None:
        self.hub, self.session = hub, hub.session
