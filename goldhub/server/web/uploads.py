"""Uploading a file. The browser sends it again with each request, so the server keeps no copy between them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Form, Request, Response, UploadFile

from goldhub.api.uploads import UploadService
from goldhub.common.errors import UsageError
from goldhub.server.errors import HttpError
from goldhub.server.routing import Operator
from goldhub.server.web.formatting import build_url
from goldhub.server.web.rendering import FormText, build_redirect, create_page_router, render_page

ROUTES = create_page_router("/upload")

MAX_UPLOAD_BYTES = 50_000_000  # with the form, it stays below the limit on request bodies


@dataclass
class UploadForm:
    file: UploadFile
    source: FormText = ""
    id: FormText = ""
    entity: FormText = ""
    encoding: FormText = ""
    separator: FormText = ""
    sheet: FormText = ""
    header_row: Annotated[int | None, Form(ge=0, lt=2**31)] = None
    mode: Annotated[Literal["", "snapshot", "append"], Form()] = ""
    confirmed: Annotated[bool, Form()] = False
    # Parallel lists. A blank property keeps the proposal.
    columns: Annotated[list[str] | None, Form()] = None
    properties: Annotated[list[str] | None, Form()] = None

    def read_file(self) -> tuple[str, bytes]:
        """Return the file's name and content."""
        if not self.file.filename:
            raise UsageError("Choose a file.")
        if (self.file.size or 0) > MAX_UPLOAD_BYTES:
            raise HttpError(413, f"The file is larger than {MAX_UPLOAD_BYTES // 10**6} MB. Use `goldhub master`.")
        return self.file.filename, self.file.file.read()

    def get_column_overrides(self) -> dict[str, str]:
        pairs = zip(self.columns or (), self.properties or (), strict=False)
        return {column: path.strip() for column, path in pairs if path.strip()}

    def to_options(self) -> dict[str, Any]:
        """Return the keywords for `Hub.master`."""
        names = ("source", "id", "entity", "encoding", "separator", "sheet", "header_row")
        options = {name: value for name in names if (value := getattr(self, name)) not in ("", None)}
        options |= {self.mode: True} if self.mode else {}
        return options | {"confirmed": self.confirmed, "columns": self.get_column_overrides()}


@ROUTES.get("")
def show_upload_form(hub: Operator, request: Request) -> Response:
    return render_page(request, "upload", max_bytes=MAX_UPLOAD_BYTES)


@ROUTES.post("/preview")
def preview_upload(hub: Operator, request: Request, form: Annotated[UploadForm, Depends()]) -> Response:
    service = UploadService(hub)
    preview = service.preview_file(*form.read_file(), **form.to_options())
    return render_page(
        request, "upload_preview", form=form, preview=preview, properties_by_type=service.list_properties_by_type()
    )


@ROUTES.post("")
def load_upload(hub: Operator, request: Request, form: Annotated[UploadForm, Depends()]) -> Response:
    job_id = UploadService(hub).start_load(*form.read_file(), **form.to_options())
    return build_redirect(request, build_url("/jobs", job_id))
