import pandas as pd

import goldhub
from goldhub import sample


def test_a_person_with_only_a_new_address_stays_one_entity_in_a_small_file(tmp_path):
    crm_path = next(path for path in sample.copy_sample_files(tmp_path) if path.endswith("crm.csv"))
    people = pd.read_csv(crm_path, dtype=str)
    for row in people.dropna().index[:5]:
        new_address = {"id": "moved", "city": "York", "postcode": "YO1 7HH", "street": "3 Minster Yard"}
        combined = pd.concat([people, people.loc[[row]].assign(**new_address)], ignore_index=True)
        entity_ids = goldhub.resolve(combined, id="id")["entity_id"]
        assert entity_ids[row] == entity_ids.iloc[-1]
