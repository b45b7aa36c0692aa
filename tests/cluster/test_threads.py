import threading

import pytest

import ruler_dist
from ruler_dist.runtime import threads
from tests.cases import QUICK, loans_table, result


@pytest.mark.parametrize(
    "options",
    [("--method=neutral",), ("--method=ruler", "--engine=torch"), ("--set=repair.stream=true",)],
)
def test_any_number_of_threads_writes_the_same(cli, loans, tmp_path, options):
    for count in (1, 3):
        cli("repair", loans, *QUICK, *options, f"--threads={count}", f"--out={count}")
    assert result(tmp_path / "1") == result(tmp_path / "3")


def test_a_containers_quota_is_read(tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in {
        "cpu.max": "150000 100000",
        "cpu/cpu.cfs_quota_us": "-1",
        "cpu/cpu.cfs_period_us": "1",
    }.items():
        (tmp_path / name).write_text(text)
    assert set(threads._quotas(tmp_path)) == {1.5}


def test_a_function_is_called_from_one_thread_unless_more_are_asked_for():
    callers = set()

    def model(rows):
        callers.add(threading.get_ident())
        return rows["income"] > 50

    ruler_dist.estimate(
        loans_table().select(["sex", "income"]), sensitive="sex", model=model, samples=200_000
    )
    assert callers == {threading.get_ident()}
