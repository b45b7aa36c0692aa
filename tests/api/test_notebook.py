"""Classes that only the calling program knows, on Ray."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.ray

# As in a notebook, the class lives in a __main__ that has no file.
CELLS = """
import ray, torch, ruler_dist
from ruler_dist.runtime.local import local_ray
from tests import networks
from tests.cases import loans_table

class Committee(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.members = torch.nn.ModuleList(
            [networks.normed(), networks.Embedded(), networks.Residual()]
        )

    def forward(self, x):
        normed, embedded, residual = (member(x) for member in self.members)
        return (normed + embedded).diff()[:, 0] + residual

frame = loans_table().to_pandas().drop(columns="id")
frame["sex"] = frame["sex"] == "Male"
net = networks.trained(Committee(), 30)
options = dict(label="approved", sensitive=["sex", "age"], samples=2000, device="cpu")
alone = ruler_dist.repair(frame, model=net, epochs=2, **options)
with local_ray(2, 0):
    run = ruler_dist.repair(frame, model=net, epochs=2, workers=2, **options)
    assert ray.is_initialized()
assert type(run.model) is Committee
assert run.report.after == alone.report.after != run.report.before
print(len(run.report.generators))
"""


def test_a_notebooks_class_on_the_callers_ray(request):
    done = subprocess.run(
        [sys.executable, "-c", CELLS], cwd=request.config.rootpath, capture_output=True, text=True
    )
    assert done.stdout.strip() == "2", done.stderr
