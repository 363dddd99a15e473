"""Schemathesis over the OpenAPI document: no request may end in a 500."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from support.patient_project import get_patient_uri

EXAMPLE_COUNT = int(os.environ.get("GOLDHUB_TEST_FUZZ", 5))  # for each operation

# Random names match nothing, so half of the requests use these values to reach deeper code paths.
VALID_PARAMETER_VALUES = {
    "rs:flowName": "master",
    "rs:flow-name": "load",
    "trans:flow-name": "load",
    "trans:step": "1",
    "rs:step": "2",
    "rs:uri": [get_patient_uri("a1"), get_patient_uri("b1")],
    "rs:jobid": "load",
    "database": "final",
    "flow": "master",
    "job_id": "load",
    "name": "open/a1",
}


@pytest.mark.usefixtures("no_prefect")
def test_no_request_is_a_server_error(shared_clinic):
    admin = shared_clinic.get_client("admin")
    schema = schemathesis.openapi.from_dict(admin.get("/openapi.json").json())
    errors = []
    for result in schema.get_all_operations():
        operation = result.ok()
        cases = operation.as_strategy() | operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)

        @seed(int(os.environ.get("GOLDHUB_TEST_SEED", 1)))
        @settings(
            max_examples=EXAMPLE_COUNT,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(cases, st.booleans())
        def send_case(case, steered):
            if steered:
                case.path_parameters = {
                    key: VALID_PARAMETER_VALUES.get(key, value) for key, value in case.path_parameters.items()
                }
                names = [
                    parameter.name for parameter in case.operation.query if parameter.name in VALID_PARAMETER_VALUES
                ]
                case.query = dict(case.query or {}) | {name: VALID_PARAMETER_VALUES[name] for name in names}
            if (case.method, case.path) == ("DELETE", "/v1/search"):
                case.query = dict(case.query or {}) | {"directory": "/fuzz/"}  # or it would empty the hub
            response = case.call(base_url=shared_clinic.url, headers={"Authorization": admin.headers["authorization"]})
            if response.status_code >= 500:
                errors.append((case.method, response.request.url, case.body, response.text))

        send_case()
    assert errors == []
