import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from tests import networks
from tests.cases import QUICK, loans_table, write_loans

# A service that knows only the description, and cannot import this package.
SERVICE = """
import json, sys
sys.modules["ruler_dist"] = None
import numpy as np, onnxruntime, pandas, torch

frame = pandas.read_parquet("loans.parquet")

def column(entry):
    values = frame[entry["feature"]]
    if "equals" in entry:
        return values == entry["equals"]
    if "index_in" in entry:
        values = values.map(entry["index_in"].index).astype(float)
    if entry.get("transform") == "log1p":
        values = np.sign(values) * np.log1p(values.abs())
    return (values - entry.get("mean", 0)) / entry.get("scale", 1)

for file in sys.argv[1:]:
    about = json.load(open(file.split(".")[0] + ".json"))
    inputs = np.column_stack([column(entry) for entry in about["inputs"]]).astype("float32")
    if file.endswith("pt2"):
        module = torch.export.load(file).module()
        def call(rows):
            out = module(torch.tensor(rows))
            return (out[0] if about["standalone"] else out).detach().numpy()
    else:
        session = onnxruntime.InferenceSession(file)
        def call(rows):
            return session.run(None, {"inputs": rows})[0]
    out = np.concatenate([call(rows).reshape(len(rows), -1) for rows in (inputs[:1], inputs[1:])])
    if about["standalone"]:
        chosen = out[:, 0]
    elif about["threshold"] is None:
        chosen = out.argmax(1)
    else:
        odds = out[:, -1] - (out[:, 0] if out.shape[1] > 1 else 0)
        chosen = (1 / (1 + np.exp(-odds)) > about["threshold"]).astype(int)
    np.save(file, np.array(about["classes"])[chosen])
"""


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.slow
def test_plain_torch_and_onnxruntime_give_the_answers_of_predict(cli, tmp_path, own):
    classes = ("no", "yes") if own else ("low", "mid", "top")
    config = write_loans(tmp_path, loans_table(classes=classes))
    options = ["--set=features.income.transform=log1p"]
    if own:
        torch.save(networks.trained(networks.Residual()).state_dict(), "w.pt")
        options = ["--model=tests.networks:Residual", "--weights=w.pt", "--set=model.threshold=0.2"]
    cli("repair", config, *QUICK, *options, "--out=a")
    cli("predict", "a", "--input=loans.parquet", "--output=o.parquet")
    files = ["m.pt2", "n.onnx", "whole.pt2", "whole2.onnx"]
    for file in files:
        flags = [f"--format={file.partition('.')[2]}", *["--standalone"] * ("whole" in file)]
        outcome = cli("export", "a", "--output", file, *flags)
        assert outcome.status == 0, outcome.err
    subprocess.run([sys.executable, "-c", SERVICE, *files], check=True)
    predicted = pq.read_table("o.parquet")["prediction"].to_pylist()
    assert set(predicted) == set(classes)
    for file in files:
        assert np.load(f"{file}.npy").tolist() == predicted

    assert "a file of a run" in cli("export", "a", "--output=a/report.onnx").err
    assert "a .pt2 or an .onnx" in cli("export", "a", "--output=m.txt").err
