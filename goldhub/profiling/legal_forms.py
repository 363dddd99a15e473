"""The legal forms that mark a name as that of an organization."""

# Regular expressions, to be matched as whole words and without case.
LEGAL_FORMS = (
    *("inc", "corp", "corporation", "co", "company", "ltd", "limited", "llc", "llp", "plc", "pty", "gmbh", "ag", "kg"),
    *(r"[nb]\.? ?v", r"s\.? ?a", "sas", "sarl", r"s\.?[rp]\.?[la]", "ab", "oy", "ltda"),
    *("ооо", "ао", "пао", "зао", "оао"),
)
LEGAL_FORM_PATTERN = rf"(?i:\b(?:{'|'.join(LEGAL_FORMS)})\b|公司|会社)"
ORGANIZATION_NAME_PATTERN = rf".+{LEGAL_FORM_PATTERN}\W*"  # a name that ends in a legal form
