"""Images and their labels as a table: from arrays, a torch Dataset or an .npz file."""

import sys
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from ruler_dist.config.images import IMAGES, LABELS, check_size
from ruler_dist.core.errors import InputError

#: The images in a row group, so that a worker's task takes little memory.
GROUP_ROWS = 1024


def is_image_column(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType)


def as_table(data: Any) -> Any:
    """``(x, y)``, a Dataset of such pairs, or images alone. Any other data is left as it is."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.utils.data.Dataset):
        return _table(*_stacked(data))
    if isinstance(data, list | tuple) and len(data) == 2 and hasattr(data[0], "shape"):
        return _table(*data)
    return _table(data, None) if getattr(data, "ndim", 0) > 2 else data


def read_npz(file: Any) -> pa.RecordBatchReader:
    with np.load(file, allow_pickle=False) as arrays:
        if IMAGES not in arrays:
            _refuse(f"An .npz file must hold the arrays x and y, and this has {arrays.files}.")
        # The header tells the shape, so that images which are too large are never loaded.
        with arrays.zip.open(f"{IMAGES}.npy") as stored:
            if np.lib.format.read_magic(stored) == (1, 0):
                check_size(np.lib.format.read_array_header_1_0(stored)[0][1:])
        return _table(arrays[IMAGES], arrays.get(LABELS)).to_reader()


def _stacked(dataset: Any) -> tuple[Any, Any]:
    images, labels = [], []
    # A Dataset with a length need not raise at its end.
    is_indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    for item in map(dataset.__getitem__, range(len(dataset))) if is_indexed else dataset:
        if not (isinstance(item, list | tuple) and len(item) == 2):
            _refuse(f"A Dataset must give (image, label), and gave a {type(item).__name__}.")
        images.append(_array(item[0]))
        labels.append(_array(item[1]))
        check_size(images[-1].shape)
        if images[-1].shape != images[0].shape:
            _refuse(f"Image {len(images):,} has shape {images[-1].shape}, not {images[0].shape}.")
    if not images:
        raise InputError("no_rows", "The Dataset is empty.")
    return np.stack(images), np.stack(labels)


def _table(x: Any, y: Any) -> pa.Table:
    """A matrix is an ordinary table, whose columns are named by their numbers."""
    check_size(x.shape[1:])
    x = _array(x)
    if x.ndim < 2 or x.dtype.kind not in "biuf":
        _refuse(f"x must hold numbers for each row, and is {x.dtype} of shape {x.shape}.")
    if not x.size:
        raise InputError("no_rows", "x has no rows.")
    if x.ndim == 2:
        columns = {str(index): each for index, each in enumerate(x.T)}
    else:
        x = np.ascontiguousarray(x, np.uint8 if x.dtype in (np.uint8, np.bool_) else np.float32)
        kind = pa.fixed_shape_tensor(pa.from_numpy_dtype(x.dtype), x.shape[1:])
        flat = pa.FixedSizeListArray.from_arrays(x.ravel(), x[0].size)
        columns = {IMAGES: pa.ExtensionArray.from_storage(kind, flat)}
    if y is not None:
        if (y := _array(y)).shape not in ((len(x),), (len(x), 1)):
            _refuse(f"y must hold one label for each of {len(x):,} rows, and has shape {y.shape}.")
        columns[LABELS] = y.ravel()
    return pa.table(columns)


def _array(values: Any) -> Any:
    if hasattr(values, "detach"):  # A tensor may be on a GPU, or of a type that NumPy lacks.
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)


def _refuse(message: str) -> NoReturn:
    raise InputError("bad_file", message)
