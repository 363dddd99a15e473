"""The steward's web UI: templates over the same `Hub` methods and access rules as the REST API."""

from fastapi import APIRouter

from goldhub.server.web import (
    entities,
    jobs,
    labels,
    lineage,
    overview,
    quality,
    relationships,
    review,
    search,
    signin,
    uploads,
)

ROUTES = APIRouter(
    routes=[
        route
        for module in (
            signin,
            overview,
            search,
            entities,
            relationships,
            labels,
            review,
            jobs,
            uploads,
            lineage,
            quality,
        )
        for route in module.ROUTES.routes
    ]
)
