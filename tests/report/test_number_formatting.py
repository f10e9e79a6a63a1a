from math import inf, nan

import numpy as np
import pandas as pd
import pytest

from ppmle import formatting as f


@pytest.mark.parametrize(
    ("function", "arguments", "text"),
    [
        (f.format_number, [9.99996], "10.00"),
        (f.format_number, [1234567.8], "1,234,568"),
        (f.format_number, [np.int64(1200)], "1,200"),
        (f.format_number, [1.23456e-9], "1.235e-9"),
        (f.format_number, [-1.7e308], "-1.700e308"),
        (f.format_number, [-inf], "-inf"),
        (f.format_number, [nan], "n/a"),
        (f.format_estimate, [-0.232163, 0.10824], "-0.232"),
        (f.format_estimate, [1000000.01234, 0.0012], "1,000,000.01234"),
        (f.format_estimate, [-1e-12, 0.5], "0.000"),
        (f.format_estimate, [3.2e-7, 1.1e-8], "3.200e-7"),
        (f.format_estimate, [1.5, 1e-300], "1.50000000000000"),
        (f.format_estimate, [9.87654, nan], "9.877"),
        (f.format_estimate, [0.09996, 0.09996], "0.100"),
        (f.format_interval, [-0.5154, -0.0608], "[-0.515, -0.061]"),
        (f.format_interval, [2.5, inf], "[2.500, inf]"),
        (f.format_p, [0.0], "<0.0001"),
        (f.format_p, [0.03196], "0.032"),
        (f.format_percent, [0.0002], "<0.1%"),
        (f.format_percent, [0.9999], ">99.9%"),
        (f.format_percent, [0.9487], "94.9%"),
    ],
)
def test_digits(function, arguments, text):
    assert function(*arguments) == text


def test_each_row_of_a_frame_follows_its_own_se():
    frame = pd.DataFrame({"b": [15.0429, -0.23216], "se": [7.3786, 0.1082], "n": [23, 23]})
    frame = frame.assign(z=[2.0387, -2.145], p=[0.04148, nan], cover=[0.95, 1.0])
    shown = f.format_frame(frame, se="se", plain=["z"], p_values=["p"], percents=["cover"])
    assert shown.to_numpy().tolist() == [
        ["15.04", "7.38", "23", "2.039", "0.041", "95.0%"],
        ["-0.232", "0.108", "23", "-2.145", "n/a", "100.0%"],
    ]
