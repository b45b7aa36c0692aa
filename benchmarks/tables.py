"""Printing results as Markdown tables."""

import statistics


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def spread(fractions):
    """The mean and standard deviation, in percent."""
    percents = [100 * fraction for fraction in fractions]
    if not any(percents):
        return "0"
    mean = statistics.mean(percents)
    if mean < 0.0001:
        return "< 0.0001"
    decimals = 2 if mean >= 0.1 else 3 if mean >= 0.01 else 4
    deviation = round(statistics.stdev(percents), decimals) if len(percents) > 1 else 0
    return f"{mean:.{decimals}f}" + (f" ± {deviation:.{decimals}f}" if deviation else "")


def rate(measurements, population, place=-1):
    """The unfairness of one attribute or, by default, of all together."""
    return spread(each.entries(population)[place].rate for each in measurements)


SUMMARY = ["Accuracy", "Balanced", "Domain, together", "Rows, together"]


def summary(measurements):
    return [
        spread(each.accuracy for each in measurements),
        spread(each.balanced_accuracy for each in measurements),
        rate(measurements, "domain"),
        rate(measurements, "data"),
    ]


def after(reports):
    return [report.after for report in reports]
