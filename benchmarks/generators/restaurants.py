"""Generate fictitious restaurants from guides to six countries, in Latin, Greek and Korean script.

Near misses: branches of a chain with one booking line, stalls of a food hall with one address, and
unrelated places with a common name.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from common import RandomData, Record, write_dataset

# The calling code, central coordinates and restaurant types.
COUNTRIES = {
    "en_US": ("1", (39.0, -95.0), "Grill,Diner,Cafe,Bar & Grill,Kitchen,Steak House,Deli"),
    "it_IT": ("39", (43.0, 12.0), "Trattoria,Pizzeria,Ristorante,Osteria,Caffè"),
    "es_ES": ("34", (40.0, -3.5), "Restaurante,Bar,Mesón,Taberna,Cafetería"),
    "pt_BR": ("55", (-20.0, -46.0), "Restaurante,Churrascaria,Boteco,Cantina"),
    "el_GR": ("30", (39.0, 22.0), "Ταβέρνα,Εστιατόριο,Ουζερί,Ψησταριά"),
    "ko_KR": ("82", (36.5, 127.8), "식당,국밥,갈비,분식"),
}
CUISINES = [
    ("Italian", "Pizza", "Mediterranean"),
    ("American", "Burgers", "American (New)"),
    ("Seafood", "Fish"),
    ("Steakhouses", "Barbecue", "Grill"),
    ("Asian", "Korean", "Noodles"),
    ("Cafe", "Coffee Shops", "Bakery"),
]


@dataclass(frozen=True)
class Town:
    locale: str
    name: str
    centre: tuple[float, float]
    area_code: str
    streets: list[str]


@dataclass(frozen=True)
class Restaurant:
    name: str
    restaurant_type: str
    town: Town
    street: str
    number: int
    point: tuple[float, float]
    phone: str
    cuisine: tuple[str, ...]


def iter_restaurant_records(rng: RandomData, row_count: int) -> Iterator[list[Record]]:
    towns = [generate_town(rng, locale) for locale in COUNTRIES for _ in range(2 + row_count // 3000)]
    seen_keys: set[tuple[str, str, int]] = set()
    while True:
        first = generate_restaurant(rng, rng.choice(towns))
        group = [first]
        if rng.draw_boolean(0.05):
            nearby = [item for item in towns if item.locale == first.town.locale]
            for _ in range(rng.randint(1, 6)):
                branch = generate_restaurant(rng, rng.choice([first.town, *nearby]))
                phone = first.phone if rng.draw_boolean(0.25) else branch.phone
                group.append(
                    replace(
                        branch,
                        name=first.name,
                        restaurant_type=first.restaurant_type,
                        cuisine=first.cuisine,
                        phone=phone,
                    )
                )
        elif rng.draw_boolean(0.04):
            stalls = (generate_restaurant(rng, first.town) for _ in range(rng.randint(1, 4)))
            group += [replace(item, street=first.street, number=first.number, point=first.point) for item in stalls]
        for item in group:
            if (key := (item.name, item.street, item.number)) not in seen_keys:
                seen_keys.add(key)
                yield [render_record(rng, item) for _ in range(rng.draw_record_count(4))]


def generate_town(rng: RandomData, locale: str) -> Town:
    fake, (latitude, longitude) = rng.get_faker(locale), COUNTRIES[locale][1]
    streets = [fake.road_name() if locale == "ko_KR" else fake.street_name().strip() for _ in range(80)]
    centre = latitude + rng.uniform(-1.5, 1.5), longitude + rng.uniform(-1.5, 1.5)
    return Town(locale, fake.city(), centre, str(rng.randint(201, 989)), streets)


def generate_restaurant(rng: RandomData, town: Town) -> Restaurant:
    fake = rng.get_faker(town.locale)
    name = rng.choice([fake.first_name(), fake.last_name(), " ".join(fake.words(2)).title()])
    if town.locale == "ko_KR":
        name = fake.name()
    restaurant_type = rng.choose_skewed(COUNTRIES[town.locale][2].split(","))
    point = rng.gauss(town.centre[0], 0.03), rng.gauss(town.centre[1], 0.03)
    street, phone = rng.choose_skewed(town.streets), town.area_code + rng.generate_digits(7)
    return Restaurant(name, restaurant_type, town, street, rng.randint(1, 400), point, phone, rng.choice(CUISINES))


def render_record(rng: RandomData, restaurant: Restaurant) -> Record:
    locale = restaurant.town.locale
    words = (
        [restaurant.name, restaurant.restaurant_type]
        if locale in ("en_US", "ko_KR")
        else [restaurant.restaurant_type, restaurant.name]
    )
    name = rng.choices([" ".join(words), " ".join(words[::-1]), restaurant.name], [6, 1, 3])[0]
    if rng.draw_boolean(0.08):
        name += f" ({restaurant.town.name})"
    number = restaurant.number + 2 * rng.draw_boolean(0.03)
    address = (
        f"{number} {restaurant.street}"
        if locale == "en_US"
        else f"{restaurant.street}{rng.choice([', ', ' '])}{number}"
    )
    phone = restaurant.town.area_code + rng.generate_digits(7) if rng.draw_boolean(0.06) else restaurant.phone
    decimal_count, has_coordinates = rng.choice([3, 4, 6]), rng.draw_boolean(0.7)
    latitude, longitude = (
        f"{rng.gauss(degrees, 0.0002):.{decimal_count}f}" * has_coordinates for degrees in restaurant.point
    )
    return {
        "name": rng.add_noise(name.replace("&", "and") if rng.draw_boolean(0.4) else name),
        "address": rng.drop_randomly(rng.format_street(address), 0.06),
        "city": rng.drop_randomly(rng.add_noise(restaurant.town.name, 0.02), 0.03),
        "phone": rng.drop_randomly(rng.format_phone(COUNTRIES[locale][0], phone), 0.25),
        "cuisine": rng.drop_randomly(rng.choice(restaurant.cuisine), 0.2),
        "latitude": latitude,
        "longitude": longitude,
        "rating": rng.drop_randomly(f"{rng.triangular(2.5, 5, 4.2):.1f}", 0.3),
    }


if __name__ == "__main__":
    write_dataset(__doc__, iter_restaurant_records)
