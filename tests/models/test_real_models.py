"""Models as people have them: several inputs, their own preprocessing, a library around them."""

import functools
import itertools
import pickle

import lightning
import numpy as np
import onnxruntime
import pytest
import torch
from pytorch_tabnet.tab_model import TabNetClassifier
from rtdl_revisiting_models import FTTransformer
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from skorch import NeuralNetClassifier
from torch import nn
from torch.nn import functional

import ruler_dist
from ruler_dist.core.errors import InputError
from tests.cases import loans_table

pytestmark = pytest.mark.slow

FEATURES = {
    "sex": {"type": "category", "values": [0, 1]},
    "age": {"type": "category", "values": [0, 1, 2, 3]},
    "income": {"type": "real", "min": -2, "max": 2},
    "debts": {"type": "real", "min": -2, "max": 2},
}
ASKED = {
    "label": "approved",
    "sensitive": ["sex", "age"],
    "samples": 500,
    "device": "cpu",
    "gap_parts": False,
}
INPUTS = {"x_cat": ["sex", "age"], "x_cont": ["income", "debts"]}


@pytest.fixture(scope="module")
def frame():
    rows = loans_table().to_pandas()
    numbers = {"income": (rows["income"] - 50) / 30, "debts": (rows["debts"] - 4.5) / 3}
    rows = rows.assign(
        sex=rows["sex"] == "Male",
        age=rows["age"] - 1,
        approved=rows["approved"] == "yes",
        **numbers,
    )
    return rows[[*FEATURES, "approved"]].astype({"sex": int, "approved": int})


def matrix(frame):
    return frame[[*FEATURES]].to_numpy("float32")


def split(rows):
    return {"x_cont": torch.tensor(rows[:, 2:]), "x_cat": torch.tensor(rows[:, :2]).long()}


def fit(module, call, frame, steps=80, rate=0.01):
    optimiser, labels = (
        torch.optim.Adam(module.parameters(), rate),
        torch.tensor(frame["approved"].to_numpy()),
    )
    for rows in np.random.default_rng(0).integers(len(frame), size=(steps, 256)):
        optimiser.zero_grad()
        functional.cross_entropy(call(module, matrix(frame)[rows]), labels[rows]).backward()
        optimiser.step()
    return module.eval()


def by_hand(predict, rows):
    """The share of rows whose prediction changes with sex and age."""
    varied = (
        np.column_stack([np.full((len(rows), 2), each, "float32"), rows[:, 2:]])
        for each in itertools.product(range(2), range(4))
    )
    return np.mean(np.ptp([predict(each) for each in varied], axis=0) > 0)


def transformer(frame):
    sizes = {
        "n_blocks": 1,
        "d_block": 16,
        "attention_n_heads": 2,
        "ffn_d_hidden": None,
        "ffn_d_hidden_multiplier": 2,
    }
    dropouts = dict.fromkeys(("attention_dropout", "ffn_dropout", "residual_dropout"), 0.1)
    model = FTTransformer(n_cont_features=2, cat_cardinalities=[2, 4], d_out=2, **sizes, **dropouts)
    model = fit(model, lambda m, rows: m(**split(rows)), frame)
    return model, lambda m, rows: m(**split(rows)).argmax(1).numpy(), {"inputs": INPUTS}


def tabnet(frame):
    model = TabNetClassifier(cat_idxs=[0, 1], cat_dims=[2, 4], cat_emb_dim=2, n_steps=2, verbose=0)
    model.fit(
        matrix(frame),
        frame["approved"].to_numpy(),
        max_epochs=6,
        batch_size=256,
        compute_importance=False,
    )
    return model, lambda m, rows: m.predict(rows), {}


def skorch_net(frame):
    module = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2), nn.Softmax(dim=1))
    model = NeuralNetClassifier(module, max_epochs=10, lr=0.2, verbose=0)
    return (
        model.fit(matrix(frame), frame["approved"].to_numpy()),
        lambda m, rows: m.predict(rows),
        {},
    )


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.save_hyperparameters()
        self.embeddings = nn.ModuleList([nn.Embedding(2, 2), nn.Embedding(4, 2)])
        self.norm, self.top = (
            nn.BatchNorm1d(2),
            nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 2)),
        )

    def forward(self, x_cat, x_cont):
        parts = [table(x_cat[:, n]) for n, table in enumerate(self.embeddings)]
        hidden = torch.cat([*parts, self.norm(x_cont)], dim=1)
        return {"hidden": hidden, "logits": self.top(hidden)}

    def training_step(self, batch):
        return functional.cross_entropy(
            self(batch[0][:, :2].long(), batch[0][:, 2:])["logits"], batch[1]
        )

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


def lit(frame):
    model, rows = Lit(), list(zip(matrix(frame), frame["approved"], strict=True))
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    lightning.Trainer(max_epochs=5, accelerator="cpu", **quiet).fit(
        model, torch.utils.data.DataLoader(rows, 128)
    )
    return (
        model.eval(),
        lambda m, rows: m(**split(rows))["logits"].argmax(1).numpy(),
        {"inputs": INPUTS, "take": "logits"},
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [transformer, tabnet, skorch_net, lit])
def test_it_is_audited_as_by_hand_and_comes_back_fair_as_its_own_type(cli, frame, make):
    torch.manual_seed(0)
    model, predict, settings = make(frame)
    settings, rows = settings | ASKED | {"features": FEATURES}, matrix(frame)
    measured = ruler_dist.estimate(frame, model=model, **settings)
    assert measured.unfairness[-1].rate == by_hand(functools.partial(predict, model), rows) > 0.05
    run = ruler_dist.repair(frame, model=model, method="neutral", epochs=15, out="run", **settings)
    assert type(run.model) is type(model)
    assert by_hand(functools.partial(predict, run.model), rows) <= 0.001
    assert (predict(run.model, rows) == run.predict(frame)["prediction"].to_numpy()).all()
    assert run.report.after.accuracy > run.report.before.accuracy - 0.08
    exported = cli("export", "run", "--output=fair.pt2")
    assert run.report.after.unfairness[-1].proven == (exported.status == 0) == (make is not tabnet)
    if make is tabnet:
        assert "cannot trace" in exported.err
    else:
        assert cli("estimate", "run", "--population=domain", "--fail-above=0").status == 0


@pytest.mark.parametrize(
    "settings", [{"method": "blind"}, {"method": "neutral", "form": "wrapper"}]
)
def test_an_export_has_the_users_own_signature(cli, frame, settings):
    model = fit(Lit(), lambda m, rows: m(**split(rows))["logits"], frame)
    given = {"inputs": INPUTS, "take": "logits", "categorical": ["sex", "age"], "epochs": 3}
    run = ruler_dist.repair(frame, model=model, out="run", **ASKED, **given, **settings)
    assert run.report.after.unfairness[-1].proven
    arguments, expected = split(matrix(frame)), run.predict(frame)["prediction"].to_numpy()
    assert [cli("export", "run", f"--output=fair.{kind}").status for kind in ("pt2", "onnx")] == [
        0,
        0,
    ]
    feeds = {name: each.numpy() for name, each in arguments.items()}
    results = [
        run.model(**arguments),
        torch.export.load("fair.pt2").module()(arguments["x_cat"], arguments["x_cont"]),
        onnxruntime.InferenceSession("fair.onnx").run(None, feeds)[-1],
    ]
    for each in results:
        scores = each["logits"] if isinstance(each, dict) else each
        assert np.mean(np.asarray(scores.argmax(1)) == expected) > 0.999


def test_what_forward_wants_is_named(frame):
    with pytest.raises(
        InputError, match=r'inputs = \{ x_cat = \["sex", "age"\], x_cont = \["income"'
    ):
        ruler_dist.estimate(frame, model=Lit(), features=FEATURES, **ASKED)
    with pytest.raises(InputError, match=r"model.take .* \['hidden', 'logits'\]"):
        ruler_dist.estimate(frame, model=Lit(), features=FEATURES, inputs=INPUTS, **ASKED)


def test_derived_columns_follow_their_variants(cli):
    raw = loans_table().to_pandas().drop(columns="id")
    rows = raw.drop(columns="approved")
    step = make_column_transformer(
        (OneHotEncoder(), ["sex"]), (PolynomialFeatures(), ["age"]), remainder=StandardScaler()
    ).fit(rows)
    model = nn.Linear(7, 1)
    model.load_state_dict(
        {"weight": torch.tensor([[0, 1, 0, 0, 0.1, 2.5, -1.5]]), "bias": torch.tensor([-1.2])}
    )

    def predict(module, rows):
        return (module(torch.tensor(step.transform(rows)).float())[:, 0] > 0).numpy()

    def unfair(predict):
        varied = (
            rows.assign(sex=sex, age=age) for sex in ("Female", "Male") for age in range(1, 5)
        )
        return np.mean(np.ptp([1 * predict(each) for each in varied], axis=0))

    settings = {"model": model, "prepare": step, **ASKED}
    assert ruler_dist.estimate(raw, **settings).unfairness[-1].rate == unfair(
        functools.partial(predict, model)
    )
    wrapped = ruler_dist.repair(raw, method="neutral", out="run", **settings)
    assert wrapped.report.after.unfairness[-1].proven
    assert (
        unfair(lambda rows: pickle.loads(pickle.dumps(wrapped.model)).predict(rows) == "yes") == 0
    )
    assert "prepare=" in cli("estimate", "run", "--population=domain").err
    reopened = ruler_dist.load_run("run", prepare=step)
    assert (
        reopened.model.predict(rows) == wrapped.predict(rows)["prediction"].to_numpy(False)
    ).all()
    taught = ruler_dist.repair(raw, method="neutral", form="weights", **settings)
    assert not taught.report.after.unfairness[-1].proven
    assert unfair(functools.partial(predict, taught.model)) <= 0.002
    with pytest.raises(InputError, match=r"model\.prepare hides"):
        ruler_dist.repair(raw, method="ruler", **settings)
