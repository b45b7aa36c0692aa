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


@pytest.fixture
def follow(cli, raw, tmp_path, request):
    """Runs a page's Python and its ruler-dist commands, beside the publishers' files."""
    for file in raw.iterdir():
        (tmp_path / file.name).symlink_to(file)

    def run(page):
        names, text = {}, (request.config.rootpath / page).read_text()
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(code, names)
                continue
            for line in re.findall(r"^ruler-dist (.*)", code, re.MULTILINE):
                outcome = cli(*shlex.split(line))
                assert outcome.status == 0, outcome.out + outcome.err
        return names

    return run


@pytest.mark.ray
def test_the_readme_and_the_pages_that_use_its_files(follow, tmp_path):
    follow("README.md")
    here, on_ray = (tmp_path / "runs" / name / "model.txt" for name in ("adult", "on-ray"))
    assert here.read_bytes() == on_ray.read_bytes()
    page = (here.parent / "report.html").read_text()
    assert re.search(r"raised the ratio of sex “Female” from 0\.3\d to 0\.[89]", page)
    assert re.findall("<dt>(.*?)</dt>", page)[3:9] == [
        "What is decided",
        "Who was worst off",
        "Where they stand now",
        "What it cost",
        "Did an attribute steer it?",
        "What is not settled",
    ]
    assert "Yes. The scores were shifted" in page
    assert "“Male”, the ratio of true positive rates fell from 1.00" in page
    assert ", lightgbm " in page
    follow("docs/auditing.md")
    assert len(pd.read_csv("cases.csv")) == 500
    follow("docs/alternatives.md")


@pytest.mark.slow
def test_auditing_a_log(follow, tmp_path):
    follow("docs/logs.md")
    assert "“Native American” is lower still, on 18 rows" in (tmp_path / "log.html").read_text()


@pytest.mark.slow
def test_repairing_a_model(follow):
    names = follow("docs/repairing.md")
    predicted = pd.read_csv("decisions.csv")
    assert (names["decisions"] != predicted["prediction"]).sum() <= 1
    assert (predicted["y"] == predicted["prediction"]).mean() > 0.9
