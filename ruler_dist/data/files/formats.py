"""The kind of a data file, told by its extension, and the readers of those that are converted."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from ruler_dist.core.errors import InputError
from ruler_dist.data.files import images, schemas

#: What reading a file that is cut short or damaged may raise.
DAMAGE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)

_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4", ".xz", ".zip")
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|notice|changelog|citation)(\.(txt|cff))?"
    r"|.*\.(md|rst|html|pdf|png|jpg|ya?ml|toml|py|ipynb|crc|log)"
    r"|(state|dataset_infos?|dataset_dict|datapackage|(.*[-_.])?(schema|manifest|metadata))\.json",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Format:
    """A kind of file. One that can ``read`` an open file is converted to Parquet with that."""

    name: str
    read: Callable[[Any], pa.RecordBatchReader] | None = None


def _read_json_lines(file: Any) -> pa.RecordBatchReader:
    import pyarrow.json

    return pyarrow.json.read_json(file).to_reader()


def _read_orc(file: Any) -> pa.RecordBatchReader:
    import pyarrow.orc

    stripes = pyarrow.orc.ORCFile(file)
    return pa.RecordBatchReader.from_batches(
        stripes.schema, map(stripes.read_stripe, range(stripes.nstripes))
    )


def _read_stata(file: Any) -> pa.RecordBatchReader:
    import pandas as pd

    return schemas.from_frame(pd.read_stata(file)).to_reader()


PARQUET = Format("Parquet")
IPC = Format("Arrow IPC")
CSV = Format("CSV")
_STREAM = Format("an Arrow stream", pa.ipc.open_stream)
_READ = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), PARQUET),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), IPC),
    **dict.fromkeys((".csv", ".tsv"), CSV),
    **dict.fromkeys((".jsonl", ".ndjson"), Format("JSON Lines", _read_json_lines)),
    ".arrows": _STREAM,
    ".orc": Format("ORC", _read_orc),
    ".npz": Format("NumPy arrays", images.read_npz),
    ".dta": Format("Stata", _read_stata),
}
_NOT_READ = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls"), "an Excel workbook"),
    **dict.fromkeys((".ods", ".numbers"), "a spreadsheet"),
    **dict.fromkeys((".sas7bdat", ".xpt"), "a SAS data set"),
    **dict.fromkeys((".sav", ".zsav"), "an SPSS data set"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), "an R data file"),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a Python pickle"),
    ".npy": "a NumPy file (save x and y together, with numpy.savez)",
    **dict.fromkeys((".h5", ".hdf5"), "an HDF5 file"),
    **dict.fromkeys((".db", ".sqlite", ".sqlite3", ".duckdb"), "a database"),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "an archive"),
    ".json": "a JSON document (name it .jsonl if each line is a row)",
    ".avro": "an Avro file",
    ".arff": "a Weka ARFF file",
    ".xml": "an XML document",
}


def is_document(path: str) -> bool:
    """Whether a file that lies among data files only describes them, as a README does."""
    return _DOCUMENT.fullmatch(PurePosixPath(path).name) is not None


def format_of(filesystem: Any, paths: list[str]) -> Format:
    """That of all the files. Where no extension tells, it is Parquet or else CSV."""
    examples = {_by_extension(path): path for path in reversed(paths)}
    named = [kind for kind in examples if kind is not None]
    if len(named) > 1:
        listed = " and ".join(f"{examples[kind]} is {kind.name}" for kind in named[:2])
        raise InputError(
            "bad_file", f"{listed}. Name the files of one kind with a glob, such as *.parquet."
        )
    if named and named[0] is not IPC:
        return named[0]
    with filesystem.open_input_file(examples.get(IPC, paths[0])) as file:
        start = file.read(4)
    if named:
        return _STREAM if start == b"\xff\xff\xff\xff" else IPC
    return PARQUET if start == b"PAR1" else CSV


def open_unpacked(filesystem: Any, path: str) -> Any:
    """A file's bytes, less the compression that its extension names."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix == ".xz":
        return lzma.open(filesystem.open_input_file(path))
    if suffix == ".zip":
        archive = zipfile.ZipFile(filesystem.open_input_file(path))
        names = [n for n in archive.namelist() if not re.search(r"^__MACOSX/|/$", n)]
        tables = [name for name in names if not is_document(name)]
        is_named = PurePosixPath(path).stem.lower().endswith(tuple(_READ))
        if len(tables) != 1 or not (is_named or _by_extension(tables[0]) in (None, CSV)):
            raise InputError(
                "bad_file",
                f"{path} is a zip archive of {', '.join(names[:5]) or 'nothing'}, and not of one "
                "CSV file. Unpack it.",
            )
        return archive.open(tables[0])
    if suffix in _COMPRESSED:
        return filesystem.open_input_stream(path)
    return filesystem.open_input_file(path)


def _by_extension(path: str) -> Format | None:
    name = PurePosixPath(path.lower())
    is_packed = name.suffix in _COMPRESSED
    suffix = name.with_suffix("").suffix if is_packed else name.suffix
    if suffix in _NOT_READ:
        raise InputError(
            "bad_file",
            f"{path} is {_NOT_READ[suffix]}, which ruler-dist does not read. Save it as CSV or "
            "Parquet, or read it in Python and give the frame.",
        )
    kind = _READ.get(suffix)
    if is_packed and kind is PARQUET and name.suffix != ".zip":
        return None  # Some writers name the compression inside the file so.
    if is_packed and kind is not None and kind.name not in ("CSV", "JSON Lines"):
        raise InputError("bad_file", f"{path} is {kind.name} inside {name.suffix}. Unpack it.")
    return kind
