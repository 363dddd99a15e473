"""Generate fictitious companies from six countries, in Latin, Cyrillic and Japanese script.

Near misses: sister companies with one address, website and switchboard; unrelated companies at a
registered agent's address; and unrelated ones with the same name in another city.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from common import RandomData, Record, to_slug, transliterate_cyrillic, write_dataset


@dataclass(frozen=True)
class Country:
    locale: str
    names: tuple[str, ...]
    calling_code: str
    industries: str
    legal_forms: tuple[tuple[str, ...], ...]  # each legal form, in its spellings


COUNTRIES = [
    Country(
        "en_US",
        ("US", "USA", "United States"),
        "1",
        "Services,Holdings,Consulting,Logistics,Technologies,Construction,Foods,Capital,Manufacturing,Medical",
        (("Inc.", "Inc", "Incorporated"), ("LLC", "L.L.C."), ("Corp.", "Corporation")),
    ),
    Country(
        "en_GB",
        ("GB", "UK", "United Kingdom"),
        "44",
        "Services,Properties,Engineering,International,Trading,Associates,Management,& Sons",
        (("Ltd", "Ltd.", "Limited"), ("PLC", "plc")),
    ),
    Country(
        "de_DE",
        ("DE", "Deutschland", "Germany"),
        "49",
        "Bau,Maschinenbau,Verwaltung,Spedition,Immobilien,Elektrotechnik,Großhandel,& Söhne",
        (("GmbH", "G.m.b.H."), ("AG", "Aktiengesellschaft"), ("GmbH & Co. KG", "GmbH und Co KG")),
    ),
    Country(
        "fr_FR",
        ("FR", "France"),
        "33",
        "Conseil,Bâtiment,Transports,Énergie,Immobilier,Ingénierie,et Fils",
        (("SARL", "S.A.R.L."), ("SAS", "S.A.S."), ("SA", "Société Anonyme")),
    ),
    Country(
        "ru_RU",
        ("RU", "Россия", "Russia"),
        "7",
        "Строй,Торг,Сервис,Инвест,Транс,Энерго,Снаб",
        (("ООО", "Общество с ограниченной ответственностью"), ("АО", "Акционерное общество")),
    ),
    Country(
        "ja_JP",
        ("JP", "日本", "Japan"),
        "81",
        "商事,工業,建設,電機,食品,運輸,製作所",
        (("株式会社", "(株)", "㈱"), ("有限会社", "(有)")),
    ),
]
ABBREVIATIONS = {
    "International": "Intl",
    "Technologies": "Tech",
    "Manufacturing": "Mfg",
    "Services": "Svcs",
    "&": "and",
}


@dataclass(frozen=True)
class Company:
    country: Country
    stem: str
    industry: str
    legal_form: tuple[str, ...]
    address: tuple[str, str, str]
    phone: str
    website: str
    tax_id: str
    employee_count: int


def iter_company_records(rng: RandomData, row_count: int) -> Iterator[list[Record]]:
    agent_addresses = {
        country: [generate_address(rng, country) for _ in range(1 + row_count // 4000)] for country in COUNTRIES
    }
    while True:
        first = generate_company(rng, rng.choices(COUNTRIES, [5, 2, 3, 2, 2, 1])[0])
        if rng.draw_boolean(0.04):
            first = replace(first, address=rng.choice(agent_addresses[first.country]))
        related_companies = [first]
        if rng.draw_boolean(0.1):
            industries = [industry for industry in first.country.industries.split(",") if industry != first.industry]
            for industry in rng.sample(industries, rng.randint(1, 2)):
                phone = first.phone if rng.draw_boolean(0.4) else first.phone[:-3] + rng.generate_digits(3)
                related_companies.append(replace(first, industry=industry, phone=phone, tax_id=rng.generate_digits(9)))
        if rng.draw_boolean(0.04):
            related_companies.append(
                replace(generate_company(rng, first.country), stem=first.stem, industry=first.industry)
            )
        for company in related_companies:
            yield [render_record(rng, company) for _ in range(rng.draw_record_count())]


def generate_address(rng: RandomData, country: Country) -> tuple[str, str, str]:
    fake = rng.get_faker(country.locale)
    return fake.street_address().replace("\n", ", "), fake.city(), fake.postcode()


def generate_company(rng: RandomData, country: Country) -> Company:
    fake = rng.get_faker(country.locale)
    if country.locale in ("ru_RU", "ja_JP"):
        stem = fake.last_name() + (fake.first_name() if country.locale == "ja_JP" else "")
    else:
        stem = rng.choice([rng.generate_word(), fake.last_name(), f"{fake.last_name()} & {fake.last_name()}"])
    industry = rng.choose_skewed(country.industries.split(","))
    website = (
        f"{to_slug(stem) or to_slug(rng.generate_word())}{rng.choice(['', '-group', rng.generate_digits(2)])}.example"
    )
    employee_count = int(rng.lognormvariate(3, 1.5)) + 1
    legal_form, phone = rng.choice(country.legal_forms), str(rng.randint(2, 9)) + rng.generate_digits(9)
    return Company(
        country,
        stem,
        industry,
        legal_form,
        generate_address(rng, country),
        phone,
        website,
        rng.generate_digits(9),
        employee_count,
    )


def render_record(rng: RandomData, company: Company) -> Record:
    country, source = company.country, rng.choice(["registry", "crm", "erp", "leads"])
    legal_form = "" if source != "registry" and rng.draw_boolean(0.3) else rng.choice(company.legal_form)
    name = {
        "ru_RU": f"{legal_form} {rng.choice(['«{}»', '{}']).format(f'{company.stem} {company.industry}')}",
        "ja_JP": f"{legal_form}{company.stem}{company.industry}",
    }.get(country.locale, f"{company.stem} {company.industry} {legal_form}")
    if rng.draw_boolean(0.3):
        name = " ".join(ABBREVIATIONS.get(word, word) for word in name.split())
    street, city, postcode = generate_address(rng, country) if rng.draw_boolean(0.05) else company.address  # it moved
    if source == "leads" and rng.draw_boolean(0.4):
        name, street, city = map(transliterate_cyrillic, (name, street, city))
    tax_id = rng.choice(
        [company.tax_id, country.names[0] + company.tax_id, f"{company.tax_id[:2]}-{company.tax_id[2:]}"]
    )
    return {
        "name": rng.add_noise(name.strip())[: 30 if source == "erp" else None],
        "street": rng.drop_randomly(rng.format_street(street), 0.12),
        "city": rng.drop_randomly(rng.add_noise(city, 0.03), 0.05),
        "postcode": rng.drop_randomly(postcode, 0.15),
        "country": rng.drop_randomly(rng.choice(country.names), 0.05),
        "phone": rng.drop_randomly(rng.format_phone(country.calling_code, company.phone), 0.35),
        "website": rng.drop_randomly(rng.choice(["", "www.", "https://www."]) + company.website, 0.45),
        "tax_id": rng.drop_randomly(tax_id, 0.02 if source == "registry" else 0.65),
        "employees": rng.drop_randomly(str(round(company.employee_count * rng.uniform(0.8, 1.25))), 0.5),
        "source": source,
    }


if __name__ == "__main__":
    write_dataset(__doc__, iter_company_records)
