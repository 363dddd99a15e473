"""Conversion of an archive's entry pairs to the documents that an import writes."""

import mimetypes
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache

import orjson

from goldhub.common.errors import InputError
from goldhub.io import limits
from goldhub.io.object_storage import FilePath
from goldhub.model.document import Document, DocumentFormat
from goldhub.model.envelope import infer_document_format
from goldhub.model.metadata_xml import RAPI_NAMESPACE, Metadata, parse_metadata
from goldhub.tasks.archives import mlcp_metadata
from goldhub.tasks.archives.options import ImportOptions, split_list
from goldhub.tasks.archives.uri_rewriting import UriRewriter
from goldhub.tasks.archives.zip_archives import ArchiveReader, Damaged, EntryPair

LARGE_DOCUMENT_BYTES = 4 * limits.MIB  # text and binaries above this are stored in parts
MAX_METADATA_BYTES = 16 * limits.MIB

_DECLARED_ENCODING = re.compile(r"""\A(<\?xml[^>]*?encoding\s*=\s*["'])[^"']+""")


@dataclass(slots=True)
class ArchiveEntry:
    archive: ArchiveReader
    pair: EntryPair
    document: Document  # has no value unless `is_loaded`
    needs_transform: bool  # whether to apply the transform
    is_loaded: bool = False
    error: InputError | None = None

    def iter_content(self) -> Iterator[bytes]:
        """Yield the content in parts, without transcoding."""
        return self.archive.iter_parts(self.pair.content) if self.pair.content else iter(())


class EntryReader:
    def __init__(self, options: ImportOptions) -> None:
        self.options = options
        self.uri_rewriter = UriRewriter(options)
        self._metadata_overrides = options.metadata_overrides
        # consecutive entries usually have the same metadata
        self._parse_metadata_cached = lru_cache(16)(self._parse_metadata)
        extensions = split_list((options.streaming and options.streaming_transform_binary_with_extension) or None)
        self._transform_extensions = {extension.lower().lstrip(".") for extension in extensions}

    def iter_entries(self, file: FilePath) -> Iterator[ArchiveEntry]:
        """Raises Damaged where the archive cannot be read further."""
        with closing(ArchiveReader(file, self.options)) as archive:
            for pair in archive.iter_pairs():
                yield self._read_entry(archive, pair)

    def _read_entry(self, archive: ArchiveReader, pair: EntryPair) -> ArchiveEntry:
        metadata, mlcp_format = self._read_metadata(archive, pair)
        recorded_format = mlcp_format or pair.format
        uri = pair.uri if self.uri_rewriter.template else self.uri_rewriter.rewrite_uri(pair.uri)
        if pair.content is None:
            return ArchiveEntry(archive, pair, metadata.to_document(uri, b"", "none"), False, True)
        document_format = self._infer_format(uri, recorded_format)
        entry = ArchiveEntry(
            archive, pair, metadata.to_document(uri, b"", document_format), self._should_transform(uri, recorded_format)
        )
        size = pair.content.file_size
        if mlcp_format == "json" and size > limits.MAX_DOCUMENT_BYTES and infer_document_format(uri) != "json":
            document_format = entry.document.format = "binary"
        is_opaque = document_format == "binary" or (document_format == "text" and not self.options.encoding)
        try:
            if size <= LARGE_DOCUMENT_BYTES or entry.needs_transform or not is_opaque:
                self._load_content(entry, mlcp_format)
            if self.uri_rewriter.template:
                entry.document.uri = self.uri_rewriter.render_template(uri, entry.document.value, entry.document.format)
        except orjson.JSONDecodeError as error:
            entry.error = InputError(f"This is not valid UTF-8 JSON: {error}.")
        except Damaged:
            raise
        except InputError as error:
            entry.error = error
        return entry

    def _load_content(self, entry: ArchiveEntry, mlcp_format: DocumentFormat | None) -> None:
        document, content = entry.document, entry.pair.content
        assert content
        if content.file_size > limits.MAX_DOCUMENT_BYTES:
            raise InputError(
                f"It is larger than {limits.MAX_DOCUMENT_BYTES // limits.MIB} MiB, the limit for JSON, XML and "
                "whatever is transformed or transcoded."
            )
        raw = document.value = entry.archive.read_entry(content)
        entry.is_loaded = True
        if not raw and document.format != "binary":
            document.format = "text"
        elif mlcp_format == "json":  # MLCP also labels binaries as json
            try:
                document.value = self._transcode_to_utf8(raw)
                orjson.loads(document.value)
            except InputError, orjson.JSONDecodeError:
                if infer_document_format(document.uri) == "json":
                    raise
                document.value, document.format = raw, "binary"
        elif document.format != "binary":
            document.value = self._transcode_to_utf8(raw)

    def _transcode_to_utf8(self, data: bytes) -> bytes:
        if not (encoding := self.options.encoding):
            return data
        try:
            return _DECLARED_ENCODING.sub(r"\1UTF-8", data.decode(encoding)).encode()
        except UnicodeError:
            raise InputError(f"It is not in the encoding {encoding}. Check `encoding=`.") from None

    def _infer_format(self, uri: str, recorded_format: DocumentFormat | None) -> DocumentFormat:
        extension_format = infer_document_format(uri)
        if self.options.document_type and extension_format == "binary" and not mimetypes.guess_type("/" + uri)[0]:
            return self.options.document_type
        return recorded_format or extension_format

    def _should_transform(self, uri: str, recorded_format: DocumentFormat | None) -> bool:
        if self.options.transform and self._transform_extensions:
            return (
                recorded_format == "binary"
                and "." in uri
                and uri.rpartition(".")[2].lower() in self._transform_extensions
            )
        return bool(self.options.transform)

    def _read_metadata(self, archive: ArchiveReader, pair: EntryPair) -> tuple[Metadata, DocumentFormat | None]:
        try:
            if pair.metadata.file_size > MAX_METADATA_BYTES:
                raise InputError(f"It is larger than the limit of {MAX_METADATA_BYTES // limits.MIB} MiB.")
            return self._parse_metadata_cached(archive.read_entry(pair.metadata))
        except Damaged:
            raise
        except InputError as error:
            location = f"entry: {pair.metadata.orig_filename}; file: {archive.file}"
            raise Damaged(f"Unable to read metadata for {location}; cause: {error}") from None

    def _parse_metadata(self, raw: bytes) -> tuple[Metadata, DocumentFormat | None]:
        data = self._transcode_to_utf8(raw).strip()
        if self.options.mlcp:
            if RAPI_NAMESPACE.encode() in data[:300]:
                raise InputError("This is a Flux archive. Use import-archive-files.")
            metadata, mlcp_format = mlcp_metadata.parse_mlcp_metadata(data)
        elif mlcp_metadata.ROOT_TAG.encode() in data[:100]:
            raise InputError("This is an MLCP archive. Use import-mlcp-archive-files.")
        else:
            metadata, mlcp_format = parse_metadata(data) if data else Metadata(), None
        return replace(
            metadata.select_categories(self.options.selected_categories), **self._metadata_overrides
        ), mlcp_format
