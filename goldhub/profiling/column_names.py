"""Inference of a column's semantic type from its name."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from goldhub.common.unicode_folding import fold_to_alphanumeric

_SYNONYMS = {
    "given": "firstname first fname fn firstnm givenname givennames given forename forenames christianname "
    "namefirst namegiven vorname prénom voornaam nombre nome förnamn fornavn imię jméno имя 名",
    "middle": "middlename middlenames middle mname middleinitial mi namemiddle",
    "family": "lastname last lname ln lastnm surname sname familyname family namelast namefamily nachname "
    "familienname nomdefamille achternaam apellido apellidos cognome sobrenome efternamn etternavn nazwisko "
    "příjmení фамилия 姓",
    "name": "name fullname namefull displayname completename holder nom nomcomplet naam nombrecompleto "
    "customer client contact person member patient employee фио 姓名 氏名",
    "organization": "company companyname organization organisation organizationname organisationname org "
    "orgname business businessname legalname firm employer firma entreprise société empresa vendor supplier",
    "birth date": "dob dateofbirth birthdate birthday born bornon birth bdate datebirth geburtsdatum "
    "geburtstag datedenaissance datenaissance naissance geboortedatum fechadenacimiento fechanacimiento",
    "birth place": "birthplace placeofbirth pob birthcity geburtsort",
    "gender": "gender sex geschlecht sexe sexo",
    "email": "email emailaddress emailaddr mail mailaddress courriel correo correoelectrónico",
    "phone": "phone phonenumber phoneno phonenum ph telephone telephonenumber tel telno telefon teléfono "
    "telefone telefoon mobile mobilephone mobilenumber mobileno mob cell cellphone contactnumber contactno",
    "fax": "fax faxnumber faxno telefax",
    "street": "street streetaddress streetname address addr address1 addr1 addressline addressline1 line1 "
    "street1 strasse adresse rue straat adres dirección calle indirizzo",
    "street 2": "address2 addr2 addressline2 line2 street2",
    "house number": "housenumber houseno streetnumber streetno buildingnumber hausnummer huisnummer",
    "city": "city town towncity citytown locality suburb municipality stadt ort wohnort ville plaats ciudad",
    "region": "state st province region county stateprovince bundesland provincia",
    "postcode": "postcode postalcode postal zip zipcode zip5 pcode plz postleitzahl codepostal códigopostal",
    "country": "country countrycode countryname land pays país",
    "website": "website web url homepage site",
    "social security": "ssn socialsecuritynumber socialsecurityno socsecid",
    "tax id": "taxid taxnumber vat vatid vatnumber tin ein",
    "occupation": "occupation job jobtitle profession beruf",
    "title": "title productname producttitle itemname product item",
    "brand": "brand brandname manufacturer make maker marke hersteller",
    "price": "price unitprice listprice preis prix precio",
    "description": "description productdescription itemdescription details beschreibung",
    "barcode": "barcode ean gtin upc",
    "year": "year yr releaseyear publicationyear pubyear yearpublished modelyear vintage jahr année año",
    "created": "created createdat createdon createddate datecreated creationdate",
    "updated": "updated updatedat updatedon updateddate dateupdated lastupdated lastupdate modified "
    "modifiedat modifiedon modifieddate datemodified lastmodified lastmodifieddate lastchanged changedat",
}
_SEMANTIC_TYPES = {
    fold_to_alphanumeric(name): meaning for meaning, names in _SYNONYMS.items() for name in names.split()
}
_ENTITY_PREFIXES = (
    *("customer", "cust", "client", "contact", "person", "member", "patient", "employee", "emp", "user"),
    *("account", "acct", "student", "donor", "record", "rec", "row", "vendor", "supplier"),
)
_QUALIFIERS = {
    *_ENTITY_PREFIXES,
    *("billing", "bill", "to", "mailing", "home", "work", "primary", "main", "mobile", "holder", "address"),
    *("number", "code", "1"),
}
_ABBREVIATIONS = {
    **{"nm": "name", "dt": "date", "brth": "birth", "frst": "first", "fst": "first", "lst": "last"},
    **{"addr": "address", "adr": "address", "ln": "line", "str": "street", "cty": "city", "pstl": "postal"},
    **{"cd": "code", "nbr": "number", "num": "number", "no": "number", "eml": "email", "phn": "phone"},
    **{"cntry": "country", "ctry": "country", "upd": "updated", "desc": "description", "mfr": "manufacturer"},
}
# These identify a person across sources, so they are match evidence and not record ids.
_GLOBAL_ID_WORDS = {"ssn", "soc", "social", "tax", "vat", "national", "passport", "email", "mail"}
# Codes that registries and manufacturers issue, which sources also share, and numbers that describe a record.
_ATTRIBUTE_CODE_WORDS = {
    *(
        "isbn",
        "issn",
        "doi",
        "npi",
        "nhs",
        "duns",
        "lei",
        "iban",
        "abn",
        "siren",
        "siret",
        "cpf",
        "cnpj",
        "vin",
        "imei",
    ),
    *(
        "isin",
        "cusip",
        "orcid",
        "asin",
        "mpn",
        "sku",
        "stceg",
        "ustid",
        "license",
        "licence",
        "registration",
        "company",
    ),
    *("insurance", "model", "part", "serial", "catalog", "catalogue", "house", "street", "flat", "room", "unit"),
    *("date", "time", "timestamp", "amount", "total", "balance", "revenue", "salary", "count", "quantity", "age"),
}
_NUMBER_NAME = re.compile(r"(^| )(no|num|number|nbr|key|ref|reference)$|(nr|nummer|numero)$")


def split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def infer_semantic_type(name: str) -> str | None:
    """Return the semantic type of the column `name`, ignoring leading and trailing qualifiers such as "billing", or
    None.
    """
    tokens = [part for word in split_words(name) for part in re.findall(r"\d+|\D+", word)][:12]
    for parts in (tokens, [_ABBREVIATIONS.get(word, word) for word in tokens]):
        for length in range(len(parts), 0, -1):
            for start in range(len(parts) - length, -1, -1):
                semantic_type = _SEMANTIC_TYPES.get(fold_to_alphanumeric("".join(parts[start : start + length])))
                remaining_words = {*parts[:start], *parts[start + length :]}
                # "Customer" alone is a name, and "Customer Number" is not.
                is_identifier = remaining_words & {"number", "code"} and semantic_type not in (
                    "phone",
                    "fax",
                    "postcode",
                    "region",
                )
                if semantic_type and remaining_words <= _QUALIFIERS and not is_identifier:
                    return semantic_type
    leaf_type = infer_semantic_type(name.partition(".")[2]) if "." in name else None
    return None if leaf_type == "name" else leaf_type  # company.name is not the record's name


def rank_id_column(name: str) -> int | None:
    """Return the rank of `name` as an id column, from 0 (most likely) to 3, or None if it is not id-like."""
    parts, normalized_name = split_words(name), fold_to_alphanumeric(name.replace("#", "no"))
    if not parts or _GLOBAL_ID_WORDS & set(parts):
        return None
    if normalized_name in ("id", "uid", "uuid", "guid", "pk", "key", "identifier", "uniqueid", "idoid"):
        return 0
    if any(
        normalized_name == prefix + suffix
        for prefix in _ENTITY_PREFIXES
        for suffix in ("id", "no", "nr", "num", "number", "ref", "key")
    ):
        return 1
    if "." not in name.rstrip(".") and (parts[-1] in ("id", "uuid", "guid") or parts[0] == "id"):
        return 2
    return 3 if normalized_name in ("ref", "reference", "no", "nr", "kundennummer", "kundennr", "mrn") else None


def is_attribute_name(name: str) -> bool:
    """Return whether the column `name` describes the entity, so that it is match evidence even if it is unique."""
    words = split_words(name)
    has_semantic_type = any(infer_semantic_type(" ".join(words[start:])) for start in range(len(words)))
    return has_semantic_type or not (_GLOBAL_ID_WORDS | _ATTRIBUTE_CODE_WORDS).isdisjoint(words)


def is_number_name(name: str) -> bool:
    """Return whether the column `name` ends in a word for a number or key, as card_no and KUNNR do."""
    return bool(_NUMBER_NAME.search(" ".join(split_words(name.replace("#", " no")))))


def remove_common_prefix(names: Sequence[str]) -> dict[str, str]:
    """Return each of `names` that starts with the same word as most of them, without that word."""
    words_by_name = {name: words for name in names if len(words := split_words(name)) > 1}
    prefix, count = next(iter(Counter(words[0] for words in words_by_name.values()).most_common(1)), ("", 0))
    if count < 2 or 2 * count <= len(names):
        return {}
    return {name: " ".join(words[1:]) for name, words in words_by_name.items() if words[0] == prefix}


def infer_entity_name(columns: Iterable[str]) -> str:
    semantic_types = {infer_semantic_type(name) for name in columns}
    if semantic_types & {"given", "family", "birth date", "gender"}:
        return "Person"
    return "Organization" if "organization" in semantic_types and "name" not in semantic_types else "Record"
