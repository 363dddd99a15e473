"""Make customers of the CRM's rows, spelt one way so that exact rules can compare them."""

COLUMNS = ["first_name", "surname", "dob", "city", "postcode", "email", "phone", "updated_at"]
PLACEHOLDERS = ["", "n/a", "noemail@example.com"]


def main(frame):
    frame = frame.reindex(columns=COLUMNS).astype("string")
    frame["email"] = frame["email"].str.strip().str.lower()
    frame["postcode"] = frame["postcode"].str.replace(" ", "").str.upper()
    return frame.mask(frame.isin(PLACEHOLDERS))
