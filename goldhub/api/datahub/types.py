"""The types in the signatures of this package's services."""

from goldhub.documents.editing import MetadataFields, WriteResult
from goldhub.jobs.inline_jobs import CallRequest
from goldhub.model.document import Document, DocumentFormat

__all__ = ["CallRequest", "Document", "DocumentFormat", "MetadataFields", "WriteResult"]
