"""Delta tables, at their current version, through the deltalake package."""

from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pyarrow.fs

from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location, without_keys
from ruler_dist.data.files.listing import File, FileList


class DeltaRows(NamedTuple):
    """The ``listing`` has the files of the live rows.

    Workers can read those as a ``dataset``, unless the table has deletion vectors or renamed
    columns. Only deltalake's own engine applies these, and it gives ``batches`` instead.
    """

    listing: FileList
    dataset: Any = None
    batches: pa.RecordBatchReader | None = None


def is_delta_table(location: Location) -> bool:
    return location.is_dir() and (location / "_delta_log").is_dir()


def open_delta_table(location: Location) -> DeltaRows:
    try:
        import deltalake
        from deltalake.exceptions import DeltaError, DeltaProtocolError
    except ImportError:
        raise InputError(
            "missing_package",
            f"{location} is a Delta table. To read it: pip install 'ruler-dist[delta]'",
        ) from None
    filesystem, folder = location.in_filesystem
    try:
        table = deltalake.DeltaTable(*_address(location, folder))
        try:
            dataset = table.to_pyarrow_dataset(
                filesystem=pyarrow.fs.SubTreeFileSystem(folder, filesystem)
            )
        except DeltaProtocolError:
            # One partition keeps the rows in one order, which their split depends on.
            query = deltalake.QueryBuilder({"datafusion.execution.target_partitions": "1"})
            batches = query.register("t", table).execute("SELECT * FROM t")
            log = f"{folder}/_delta_log/{table.version():020d}.json"
            listing = FileList(filesystem, [File.of(filesystem.get_file_info(log))], folder)
            return DeltaRows(listing, batches=pa.RecordBatchReader.from_stream(batches))
    except (DeltaError, OSError) as error:
        cause = without_keys(str(error))
        raise InputError("bad_file", f"Cannot read the Delta table {location}: {cause}") from error
    found = filesystem.get_file_info([f"{folder}/{path}" for path in sorted(dataset.files)])
    if not found:
        raise InputError("no_rows", f"{location} has no rows.")
    return DeltaRows(FileList(filesystem, [*map(File.of, found)], folder), dataset)


def _address(location: Location, folder: str) -> tuple[str, None, dict[str, str]]:
    """deltalake takes as options what Arrow takes within an S3 URI."""
    uri = urlsplit(location.text)
    if not location.is_remote or uri.scheme != "s3":
        return location.resolve().text, None, {}
    query, options = dict(parse_qsl(uri.query)), {}
    if uri.username and uri.password:
        options["aws_access_key_id"] = unquote(uri.username)
        options["aws_secret_access_key"] = unquote(uri.password)
    if "region" in query:
        options["aws_region"] = query["region"]
    if endpoint := query.get("endpoint_override"):
        if "://" not in endpoint:
            endpoint = f"{query.get('scheme', 'https')}://{endpoint}"
        options["aws_endpoint_url"] = endpoint
        options["aws_allow_http"] = str(endpoint.startswith("http://")).lower()
    return f"s3://{folder}", None, options
