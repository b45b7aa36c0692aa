"""Networks as people build them, for the twelve integer columns of the paper's Adult."""

import torch
from torch import nn

# By column, the number of values of each category.
CATEGORIES = {1: 8, 3: 7, 4: 14, 5: 6, 6: 5, 7: 2, 11: 41}
NUMBERS = [column for column in range(12) if column not in CATEGORIES]


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(size, 4) for size in CATEGORIES.values())
        self.norm, layers = nn.BatchNorm1d(len(NUMBERS)), []
        for inputs, width in ((4 * len(CATEGORIES) + len(NUMBERS), 200), (200, 100)):
            layers += [nn.Linear(inputs, width), nn.ReLU(), nn.BatchNorm1d(width), nn.Dropout(0.1)]
        self.top = nn.Sequential(*layers, nn.Linear(100, 1))

    def forward(self, x):
        parts = [each(x[:, n].long()) for n, each in zip(CATEGORIES, self.embeddings, strict=True)]
        return self.top(torch.cat([*parts, self.norm(x[:, NUMBERS])], dim=1))


class Transformer(nn.Module):
    """A small FT-Transformer."""

    def __init__(self):
        from rtdl_revisiting_models import FTTransformer

        super().__init__()
        sizes = {
            "n_blocks": 2,
            "d_block": 32,
            "attention_n_heads": 4,
            "ffn_d_hidden_multiplier": 4 / 3,
        }
        dropouts = dict.fromkeys(("attention_dropout", "ffn_dropout", "residual_dropout"), 0.1)
        columns = {"n_cont_features": len(NUMBERS), "cat_cardinalities": [*CATEGORIES.values()]}
        self.inner = FTTransformer(**columns, **sizes, **dropouts, d_out=1)

    def forward(self, x):
        return self.inner(x[:, NUMBERS] / 10, x[:, [*CATEGORIES]].long())
