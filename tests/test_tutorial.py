import re
import shlex

import pandas as pd
import pytest


@pytest.mark.slow
def test_the_recipes_as_written(request):
    """Each ends with its own assertion."""
    page = (request.config.rootpath / "docs" / "recipes.md").read_text()
    recipes, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    for code in recipes:
        exec(code, names)
    assert all("assert " in code for code in recipes[1:])


@pytest.mark.slow
def test_the_tutorial_as_written(cli, raw, tmp_path, request):
    page = (request.config.rootpath / "docs" / "tutorial.md").read_text()
    (tmp_path / "bank-full.csv").symlink_to(raw / "bank-full.csv")
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line)
            outcome = cli(*arguments)
            assert (program, outcome.status) == ("ruler-dist", 0), outcome.err
    predicted = pd.read_csv("decisions.csv")
    assert (names["decisions"] != predicted["prediction"]).sum() <= 1
    assert (predicted["y"] == predicted["prediction"]).mean() > 0.9
