import subprocess
import sys

import cloudpickle
import pandas as pd
import pytest

from ppmle import DataError, ModelError
from ppmle.model_file import load_model

DATA = pd.DataFrame({"TEMP ": [1.0, 2.0], "town": ["Ayr", "Ely"]})


def written(tmp_path, source):
    path = tmp_path / "mine.py"
    path.write_text(source, encoding="utf-8")
    return path


def test_listing_imports_nothing_heavy():
    script = (
        "import sys; from ppmle.model_file import list_models; found = list_models();"
        "print(len(found), found['normal'], {'pymc', 'pandas', 'numpy'} & set(sys.modules))"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert shown.strip() == "14 The mean and spread of a normal sample set()"


def test_a_users_file_with_a_neighbour_and_loose_column_names(tmp_path):
    (tmp_path / "my_constants.py").write_text("SCALE = 3")
    source = '''"""My title.

More words."""
import pymc as pm
from my_constants import SCALE
RIVALS = {"scaled": lambda sample: {"mu": SCALE * sample["y"]}}
def model(data):
    data["TEMP "] = data["Temp"] + data.temp
    with pm.Model() as m:
        pm.Normal("y", pm.Normal("mu"), observed=data[["temp"]].dropna().Temp)
    return m
'''
    before = list(sys.path)
    file = load_model(written(tmp_path, source))
    model = file.build(DATA)
    assert (file.name, file.title, file.description) == ("mine", "My title", "More words.")
    assert model.rvs_to_values[model["y"]].data.tolist() == [2, 4]
    assert DATA["TEMP "].tolist() == [1, 2]
    assert sys.path == before
    assert cloudpickle.loads(cloudpickle.dumps(file.rivals))["scaled"]({"y": 2}) == {"mu": 6}
    with pytest.raises(DataError, match="--data"):
        file.build()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x = 1\ndef model(data:\n", ModelError, r"SyntaxError.*\n  mine.py, line 2"),
        ("import no_such_thing", ModelError, "line 1: import no_such_thing"),
        ("raise SystemExit(3)", ModelError, "line 1"),
        ("x = 1", ModelError, r"must define a function `model\(data\)`"),
        ("def model(data): pass", ModelError, "returned nothing"),
        ("def model(): pass", ModelError, "takes 0 positional"),
        ("TRUTH = 3\ndef model(data): pass", ModelError, "TRUTH in mine.py must be a dict"),
        ("def model(data):\n  1 / 0", ModelError, "ZeroDivisionError.*\n.*line 2: 1 / 0$"),
        ("def model(data):\n  data.wind", DataError, "'TEMP ', 'town'.*\n.*line 2"),
        ("def model(data):\n  data['wind']", DataError, "no column 'wind'"),
        ("def model(data):\n  data.groupby('wind')", DataError, "'TEMP ', 'town'"),
        ("def model(data):\n  data.town.to_numpy(float)", DataError, "'town' holds 'Ayr'"),
    ],
)
def test_a_fault_shows_the_users_line_and_not_our_stack(tmp_path, source, error, message):
    with pytest.raises(error, match=message) as caught:
        load_model(written(tmp_path, source)).build(DATA)
    assert "model_file.py" not in str(caught.value)


def test_unknown_names_list_the_choices(tmp_path):
    with pytest.raises(ModelError, match="Did you mean 'challenger'"):
        load_model("chalenger")
    with pytest.raises(ModelError, match="dense, sparse"):
        load_model("normal_means", example="thin")
    (tmp_path / "data.csv").write_text("x\n1\n")
    with pytest.raises(ModelError, match="--data"):
        load_model(tmp_path / "data.csv")
