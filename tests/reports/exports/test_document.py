import json
from pathlib import Path

import jsonschema
import pytest

from opfarm.reports.exports import export_result, result_schema

PUBLISHED = Path(__file__).parents[3] / "docs/schema/result.schema.json"


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(PUBLISHED.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_published_schema_is_current():
    assert json.loads(PUBLISHED.read_text()) == json.loads(result_schema()), (
        "Run: opfarm export --schema > docs/schema/result.schema.json"
    )


def test_every_runtimes_result_keeps_to_the_schema(validator, imported):
    for result in imported.values():
        validator.validate(json.loads(export_result(result, "json")))


def test_the_schema_refuses_a_wrong_result(validator, imported):
    document = json.loads(export_result(imported["qnn"], "json"))

    assert not validator.is_valid({**document, "status": "done"})
    assert not validator.is_valid({**document, "ops": [{**document["ops"][0], "time_us": "3 ms"}]})
