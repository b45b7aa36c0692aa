import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.cases import QUICK, loans_table
from tests.runtime.rig import is_isolated

COLUMN = "<script>document.title='ran'</script>"
VALUE = "</td><img src=x onerror=document.title='ran'>"
LABEL = '"><svg onload=alert(1)>{{ 7 * 7 }}'
SECTIONS = [
    "How often a decision changes",
    "How each group fares",
    "Errors by group",
    "Where each gap comes from",
    "What the repair cost",
    "How the training went",
    "Errors by class",
    "Whose decisions changed",
    "Example pairs",
    "Features that predict a sensitive attribute",
    "What these figures do not prove",
    "How to repeat it",
    "Sign-off",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.headings = [each for each in re.findall("<h[12]>(.*?)</h", html) if each != "Warnings"]
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data

    def check_inert(self):
        assert not self.tags & {"script", "img", "link"}
        assert not self.attributes & {"src", "href", "onload", "onerror"}


@pytest.fixture
def hostile(cli, tmp_path):
    """The page of a run whose names and values are markup."""
    table = loans_table()
    sex = pc.if_else(pc.equal(table["sex"], "Male"), VALUE, "Female")
    label = pc.if_else(pc.equal(table["approved"], "yes"), LABEL, "no")
    columns = {COLUMN: sex, "income": table["income"], "debts": table["debts"], "y": label}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    cli("init", "rows.parquet", "--label=y", "--sensitive", COLUMN)
    cli(
        "repair",
        *QUICK,
        "--method=ruler-plus",
        "--set=repair.class_constraint=true",
        f"--set=report.title={COLUMN}",
        "--out=run",
    )
    return tmp_path / "run" / "report.html"


def check_hostile(html):
    page = Page(html)
    page.check_inert()
    assert page.headings[1:] == SECTIONS
    assert all(text in page.text for text in (COLUMN, VALUE, LABEL))
    assert not re.search(r"Domain|domain|\[\[linked|IDI", page.text)
    assert "<title>a repair by ruler-plus</title>" in html


def test_names_and_values_stay_text(hostile):
    check_hostile(hostile.read_text())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.skipif(not is_isolated(), reason="needs a network of loopback alone")
def test_chromium_opens_and_prints_it(hostile, tmp_path):
    flags = "headless no-sandbox no-first-run disable-gpu disable-quic disable-sync"
    flags += " disable-background-networking disable-component-update"
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
    ]
    shown = subprocess.run(
        [*command, "--dump-dom", f"--print-to-pdf={tmp_path}/page.pdf", hostile.as_uri()],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    check_hostile(shown.stdout)
    assert 2 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "page.pdf").read_bytes())) <= 8


@pytest.mark.slow
def test_the_page_of_a_model_alone(cli, loans, tmp_path):
    cli("repair", loans, *QUICK, "--out=run")
    estimate = "estimate", "run", "--weights=run/original.safetensors", "--report=r.html", "--json"
    result = cli(*estimate, "--fail-above=0.001").json
    page = Page((tmp_path / "r.html").read_text())
    assert page.headings[0].startswith("This model discriminates more often than its limits allow")
    assert page.headings[1:] == [
        *SECTIONS[:4],
        "How good the model is",
        SECTIONS[6],
        "Who is affected",
        *SECTIONS[8:],
    ]
    for figure in (f"{result['unfairness'][-1]['rate']:.2%}", *result["fingerprints"].values()):
        assert figure in page.text
    assert cli(*estimate, "--population=domain").status == 0
    assert Page((tmp_path / "r.html").read_text()).headings[1:] == [
        SECTIONS[0],
        SECTIONS[8],
        *SECTIONS[10:],
    ]


@pytest.mark.slow
def test_runs_are_compared(cli, loans, tmp_path):
    cli("repair", loans, *QUICK, "--method=blind", "--out=<b>lind")
    cli("repair", loans, *QUICK, "--method=pgd", "--out=pgd")
    cli("repair", loans, *QUICK, "--seed=1", "--out=other")
    assert cli("report", "pgd", "<b>lind").status == 0
    page = Page((tmp_path / "comparison.html").read_text())
    assert re.search("<b>lind is the fairest|Only <b>lind|<b>lind has a warning", page.text)
    cli("report", "pgd", "other")
    assert "different test rows" in (tmp_path / "comparison.html").read_text()
    cli("report", "pgd", "--output=one.html")
    assert (tmp_path / "one.html").read_text() == (tmp_path / "pgd" / "report.html").read_text()
    assert cli("report", "pgd", "nowhere").status == 2


def test_a_run_from_before_audits_has_a_page(cli, tmp_path):
    assert (
        cli("report", Path(__file__).parents[1] / "runs" / "format1", "--output=r.html").status == 0
    )
    assert Page((tmp_path / "r.html").read_text()).headings[1:4] == [SECTIONS[0], *SECTIONS[4:6]]
