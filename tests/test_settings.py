import pytest

from opfarm import settings
from opfarm.errors import SpecError
from tests.user import QUICK

NUMBERS = [found for found in vars(settings).values() if isinstance(found, settings.Number)]


@pytest.mark.parametrize("number", NUMBERS, ids=lambda number: number.variable)
def test_every_number_is_checked_and_a_bad_one_is_named(number, monkeypatch):
    for given in ("-1", "30s", "nan", "inf", *([] if number.zero_means else ["0"])):
        monkeypatch.setenv(number.variable, given)
        with pytest.raises(SpecError, match=f"{number.variable} is '{given}'"):
            settings.check_numbers()

    for given, read in (("", number.default), (" 2.5 ", 2.5), *([("0", 0)] if number.zero_means else [])):
        monkeypatch.setenv(number.variable, given)
        assert number.read() == read


def test_with_no_farm_up_a_bad_number_fails_the_job_by_its_name(cli, model, monkeypatch):
    monkeypatch.setenv("OPFARM_RECONNECT_S", "2min")

    error = cli.json("run", model, *QUICK, code=1)["error"]

    assert error["kind"] == "spec" and "OPFARM_RECONNECT_S is '2min'" in error["message"]
