"""Pairwise precision, recall and F1, and expected calibration error, of the `auto` matcher on the public sets."""

import argparse
from pathlib import Path

import numpy as np
from labelled_sets import PUBLIC_SETS, Accuracy, measure_accuracy, read_labelled_set


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True, help="a directory of NAME.csv and NAME.truth.csv")
    parser.add_argument("names", nargs="*", default=list(PUBLIC_SETS))
    options = parser.parse_args()
    print(f"{'set':18}{'precision':>11}{'recall':>11}{'F1':>11}{'ECE':>11}")
    results = []
    for name in options.names:
        results.append(measure_accuracy(read_labelled_set(options.datasets / f"{name}.csv")))
        print(f"{name:18}{results[-1]}", flush=True)
    print(f"{'mean':18}{Accuracy(*np.mean(results, 0))}")


if __name__ == "__main__":
    main()
