"""What is imported decides how long a command or a worker takes to start."""

import subprocess
import sys

from tests.cases import QUICK

HEAVY = {"torch", "ray", "duckdb", "numba", "pyarrow", "pandas", "onnxruntime"}


def imported_by(*arguments, cwd):
    code = "import sys; from ruler_dist.cli.main import main; main(); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=cwd,
        capture_output=True,
        text=True,
        check=True,
    )
    return HEAVY & set(done.stdout.splitlines()[-1].split())


def test_help_imports_nothing_heavy(tmp_path):
    assert not imported_by("--help", cwd=tmp_path)


def test_the_roles_of_a_fused_repair_need_neither_torch_nor_ray(loans, tmp_path):
    imported = imported_by("repair", loans, *QUICK, "--device=cpu", "--out=run", cwd=tmp_path)
    assert imported - {"pandas"} == {"numba", "pyarrow"}
    assert (tmp_path / "run" / "report.html").exists()


def test_a_worker_imports_no_arrow():
    roles = "repairs.training.loop", "repairs.methods", "measure.proxy_parts"
    imports = ", ".join(f"ruler_dist.{each}" for each in roles)
    code = f"import sys, {imports}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert HEAVY & set(done.stdout.split()) == {"numba"}
