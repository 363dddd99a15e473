"""Archive import of small documents against Python's zipfile, and import and export of a large binary in constant
memory.
"""

import os
import sys
import zipfile
from pathlib import Path

import orjson
from harness import Report, build_goldhub_command, create_argument_parser, run_command
from hub_helpers import create_temporary_project

from goldhub.model.metadata_xml import Metadata, serialize_metadata

METADATA = serialize_metadata(Metadata(["people"], {"data-hub-common": ["read", "update"]}))
READ_ZIP_SCRIPT = "import sys, zipfile; z = zipfile.ZipFile(sys.argv[1]); all(z.read(e) for e in z.infolist())"


def write_documents_archive(archive_path: Path, row_count: int) -> Path:
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(row_count):
            archive.writestr(f"/people/{number}.json.JSON.metadata", METADATA)
            person = {"id": number, "name": f"Person {number}", "email": f"p{number}@example.org"}
            archive.writestr(f"/people/{number}.json", orjson.dumps(person))
    return archive_path


def write_binary_archive(archive_path: Path, size_mib: int) -> Path:
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        archive.writestr("/large.bin.BINARY.metadata", METADATA)
        with archive.open("/large.bin", "w", force_zip64=True) as stream:
            stream.writelines(os.urandom(2**20) for _ in range(size_mib))
    return archive_path


def measure_archives(project_directory: Path, row_count: int, size_mib: int, report: Report) -> None:
    # starts the services
    run_command(build_goldhub_command("export-archive-files", "--path", "warm"), project_directory)
    small_archive = write_documents_archive(project_directory / "small.zip", row_count)
    read_seconds = run_command([sys.executable, "-c", READ_ZIP_SCRIPT, small_archive]).wall_seconds
    import_seconds = run_command(
        build_goldhub_command("import-archive-files", "--path", small_archive), project_directory
    ).wall_seconds
    report.add_result(
        f"import {row_count:,} documents", import_seconds, "s", peer=read_seconds, at_most=3 * read_seconds
    )
    large_archive = write_binary_archive(project_directory / "large.zip", size_mib)
    for command in (
        ("import-archive-files", "--path", large_archive),
        ("export-archive-files", "--path", "out", "--uris", "/large.bin"),
    ):
        result = run_command(build_goldhub_command(*command, "--streaming"), project_directory)
        report.add_result(f"{command[0]}, one binary of {size_mib:,} MiB", result.peak_mib, "MiB", at_most=300)


def main() -> None:
    parser = create_argument_parser(__doc__, row_count=100_000)
    parser.add_argument("--mib", type=int, default=2048, help="size of the binary (%(default)s)")
    options, report = parser.parse_args(), Report()
    with create_temporary_project() as project_directory:
        measure_archives(project_directory, options.rows, options.mib, report)
    report.print_and_exit()


if __name__ == "__main__":
    main()
