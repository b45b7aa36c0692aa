import threading

import pytest

import ruler_dist
from tests.cases import QUICK, loans_table, result


@pytest.mark.parametrize(
    "options",
    [("--method=neutral",), ("--method=ruler", "--engine=torch"), ("--set=repair.stream=true",)],
)
@pytest.mark.slow
def test_any_number_of_threads_writes_the_same(cli, loans, tmp_path, options):
    for count in (1, 3):
        cli("repair", loans, *QUICK, *options, f"--threads={count}", f"--out={count}")
    assert result(tmp_path / "1") == result(tmp_path / "3")


def test_a_function_is_called_from_one_thread_unless_more_are_asked_for():
    callers = set()

    def model(rows):
        callers.add(threading.get_ident())
        return rows["income"] > 50

    ruler_dist.estimate(
        loans_table().select(["sex", "income"]), sensitive="sex", model=model, samples=200_000
    )
    assert callers == {threading.get_ident()}
