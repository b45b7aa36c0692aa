"""Opening the folders that earlier releases stored. Never remake those folders."""

import pickle
import shutil
from pathlib import Path


def copy_of(name, tmp_path):
    """A copy of one of the folders, with its own path wherever its files say /STORED."""
    folder = shutil.copytree(Path(__file__).with_name(name), tmp_path / "stored")
    for file in (*folder.rglob("*.json"), *folder.rglob("*.toml")):
        if "/STORED" in (text := file.read_text()):
            file.write_text(text.replace("/STORED", folder.as_posix()))
    return folder


def unpickled(file):
    return pickle.loads(file.read_bytes())
