"""The torch backend: any module, on a CPU or a GPU."""
