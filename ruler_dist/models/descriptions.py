"""The name of the JSON file that describes an exported model."""

from contextlib import suppress
from pathlib import Path

import msgspec


def description_path(model: Path) -> Path:
    """``m.json`` for ``m.onnx``, or ``m.onnx.json`` if that is another file's, or is the model."""
    short, full = model.with_suffix(".json"), model.with_name(f"{model.name}.json")
    others = [model.with_name(name) for name in _described_by(short) if name != model.name]
    # XGBoost's own files have these extensions.
    is_taken = model.suffix.lower() in (".json", ".ubj") or any(each.is_file() for each in others)
    return full if is_taken or full.is_file() else short


def _described_by(description: Path) -> list[str]:
    """The files that a description may be of. One without the key ``file`` does not say which."""
    with suppress(OSError, msgspec.DecodeError):
        keys = msgspec.json.decode(description.read_bytes(), type=dict)
        if "file" in keys:
            return [Path(str(keys["file"])).name]
        if "standalone" in keys:
            return [description.with_suffix(suffix).name for suffix in (".pt2", ".onnx")]
    return []
