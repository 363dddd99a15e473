"""Generate records of people whose clusters are households, with flats, moves, lodgers and office addresses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

from common import RandomData, Record, to_slug, write_dataset

CALLING_CODES = {"en_GB": "44", "en_US": "1", "de_DE": "49", "fr_FR": "33"}
UNIT_FORMATS = {
    "en_GB": ["Flat {unit}, {street}", "{street}, Flat {unit}", "Apt {unit} {street}"],
    "en_US": ["{street} Apt {unit}", "{street} #{unit}", "{street}, Unit {unit}"],
    "de_DE": ["{street}, Whg. {unit}", "{street} Wohnung {unit}"],
    "fr_FR": ["Appt {unit}, {street}", "{street} appartement {unit}"],
}
FIRST_UPDATE = date(2018, 1, 1)


@dataclass(frozen=True)
class Home:
    locale: str
    street: str
    postcode: str
    city: str
    unit: str = ""
    phone: str = ""


def generate_building(rng: RandomData, locale: str) -> Home:
    faker, number = rng.get_faker(locale), 1 + int(rng.expovariate(0.03))
    street = f"{faker.street_name()} {number}" if locale == "de_DE" else f"{number} {faker.street_name()}"
    return Home(locale, street, faker.postcode(), faker.city())


def iter_households(rng: RandomData, _: int) -> Iterator[list[Record]]:
    while True:
        building = generate_building(rng, rng.choice(list(CALLING_CODES)))
        if rng.draw_boolean(0.01):  # employees who gave the address and switchboard of their office
            office = replace(building, phone=rng.generate_digits(10))
            yield from (generate_person(rng, office, None, "") for _ in range(rng.randint(3, 40)))
        elif rng.draw_boolean(0.04):  # flats; the sources lack the flat numbers of some buildings
            has_units = rng.draw_boolean(0.8)
            for unit in range(1, rng.randint(3, 30)):
                yield from iter_residents(rng, replace(building, unit=str(unit) * has_units))
        else:
            yield from iter_residents(rng, building)


def iter_residents(rng: RandomData, home: Home) -> Iterator[list[Record]]:
    """Yield the records of the family at `home`, and sometimes those of a lodger."""
    home = replace(home, phone=rng.generate_digits(10) * rng.draw_boolean(0.6))
    former_home = generate_building(rng, home.locale) if rng.draw_boolean(0.15) else None
    surname = rng.get_faker(home.locale).last_name()
    surnames = [surname] * rng.choices(range(1, 6), [30, 35, 15, 14, 6])[0]
    if surnames[1:] and rng.draw_boolean(0.2):  # a partner with another or a double surname
        partner_surname = rng.get_faker(home.locale).last_name()
        surnames[1] = partner_surname if rng.draw_boolean(0.75) else f"{partner_surname}-{surname}"
    yield [record for name in surnames for record in generate_person(rng, home, former_home, name)]
    if rng.draw_boolean(0.07):
        yield generate_person(rng, replace(home, phone=""), None, "")


def generate_person(rng: RandomData, home: Home, former_home: Home | None, surname: str) -> list[Record]:
    faker = rng.get_faker(home.locale)
    first_name, surname = faker.first_name(), surname or faker.last_name()
    email = f"{to_slug(first_name)}.{to_slug(surname)}{rng.randrange(1000)}@{faker.free_email_domain()}"
    birth_date = date(1940, 1, 1) + timedelta(rng.randrange(25_000))
    mobile, records = rng.generate_digits(10), []
    for index in range(rng.draw_record_count(4)):
        # Some people have only a record from before the move.
        is_old = bool(former_home) and rng.draw_boolean(0.6 if index else 0.1)
        address = former_home if former_home and is_old else home
        street = rng.format_street(address.street)
        if address.unit:
            street = rng.choice(UNIT_FORMATS[home.locale]).format(unit=address.unit, street=street)
        phone = address.phone if address.phone and rng.draw_boolean(0.7) else mobile
        records.append(
            {
                "first_name": rng.add_noise(first_name, 0.04),
                "surname": rng.add_noise(surname, 0.04),
                "dob": rng.drop_randomly(str(birth_date), 0.1),
                "street": rng.drop_randomly(street, 0.02),
                "postcode": rng.drop_randomly(rng.add_noise(address.postcode, 0.03), 0.05),
                "city": rng.drop_randomly(rng.add_noise(address.city, 0.03), 0.03),
                "phone": rng.drop_randomly(rng.format_phone(CALLING_CODES[home.locale], phone), 0.2),
                "email": rng.drop_randomly(email, 0.3),
                "updated_at": str(FIRST_UPDATE + timedelta(rng.randrange(1400) + 1400 * (not is_old))),
            }
        )
    return records


if __name__ == "__main__":
    write_dataset(__doc__, iter_households)
