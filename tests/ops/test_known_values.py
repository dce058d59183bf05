"""Calls that window code often gets wrong, with results fixed in `data/windows.json`."""

import builtins
import json
from pathlib import Path

import array_api_strict
import numpy as np
import pytest

import transom as tr
from tests import reference
from tests.cases import Case

RECORDS = json.loads((Path(__file__).parent / "data" / "windows.json").read_text(encoding="utf-8"))


def decode(value):
    if not isinstance(value, dict):
        return value
    # JSON has no NaN or infinity, so those are strings.
    data = [float(item) if isinstance(item, str) else item for item in value["data"]]
    return np.array(data, value["dtype"]).reshape(value["shape"])


def parameters():
    for record in RECORDS:
        yield pytest.param(record, tr, np.asarray, id=f"{record['name']}-numpy")
        yield pytest.param(record, tr, array_api_strict.asarray, id=f"{record['name']}-strict")
        if "expect" in record:
            yield pytest.param(record, reference, np.asarray, id=f"{record['name']}-reference")


@pytest.mark.parametrize(("record", "module", "convert"), list(parameters()))
def test_known_value(record, module, convert):
    case = Case(record["call"], tuple(map(decode, record["args"])), record["kwargs"])
    if "raises" in record:
        with pytest.raises(getattr(builtins, record["raises"])):
            case.run(module, convert)
    else:
        result, expected = np.from_dlpack(case.run(module, convert)), decode(record["expect"])
        np.testing.assert_allclose(result, expected, rtol=1e-6, err_msg=record["why"], strict=True)
        if expected.dtype.kind == "i":
            np.testing.assert_array_equal(result, expected)
