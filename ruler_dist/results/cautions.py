"""The warnings that keep a page from being green."""

#: A page that has one of these is not green. Each has its words for a headline, the gravest first.
CAUTIONS = {
    "label_leak": "a feature gives away the label",
    "below_majority": "the model is less accurate than a constant answer",
    "total_differs": "its predictions do not add up to the labels' total",
    "restates_sensitive": "a feature gives away an attribute",
    "unexamined_input": "the model reads a column that was not examined",
    "proxy_gap": "bias comes through other features",
    "proxy_untold": "proxies are not settled, as they could not be told",
    "proxy_unsettled": "proxies are not settled",
    "memorised": "the model has learnt the measured rows by heart",
    "ratio_fell": "groups have moved further apart",
    "selection_moved": "the overall outcome has moved",
    "gate_skipped": "a limit was not checked",
}
