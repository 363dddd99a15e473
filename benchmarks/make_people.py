# /// script
# requires-python = ">=3.11"
# dependencies = ["faker==40.83.0", "nicknames==1.0.1"]
# ///
"""Generate dirty, fictitious person records with known clusters.

Writes OUT_PREFIX.csv and OUT_PREFIX.truth.csv (id,cluster). The same ROWS and seed
give the same bytes. People live in households; each has 1 to 8 records, spread over
five source systems that differ in format and quality.
"""

from __future__ import annotations

import importlib
import random
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import accumulate, islice
from pathlib import Path

from generators.common import parse_arguments
from nicknames import NickNamer  # type: ignore[import-untyped, unused-ignore]

HEADER = "id,first_name,surname,dob,city,postcode,street,email,phone,source,updated_at"
LOCALES = [
    "en_GB",
    "en_US",
    "en_NZ",
    "en_IE",
    "en",
    "en_IN",
    "en_KE",
    "es_ES",
    "es_MX",
    "it_IT",
    "fr_FR",
    "fr_BE",
    "de_DE",
    "de_AT",
    "nl_NL",
    "nl_BE",
    "pt_BR",
    "sv_SE",
    "da_DK",
    "fi_FI",
    "ro_RO",
    "cs_CZ",
    "sk_SK",
    "hr_HR",
    "tr_TR",
    "yo_NG",
    "zu_ZA",
]
SURNAME_COUNT = 300_000
CITY_COUNT = 1_500
HOUSEHOLDS_PER_POSTCODE = 6
ROWS_PER_HOUSEHOLD = 4
CLUSTER_SIZES = {1: 45, 2: 24, 3: 13, 4: 7, 5: 5, 6: 3, 7: 2, 8: 1}
LETTERS = "ABDEFGHJLNPQRSTUWXYZ"
STREET_TYPES = {
    "Road": "Rd", "Street": "St", "Avenue": "Ave", "Lane": "Ln", "Close": "Cl",
    "Drive": "Dr", "Crescent": "Cres", "Gardens": "Gdns", "Place": "Pl", "Court": "Ct",
}  # fmt: skip
STREET_WORDS = [
    "High",
    "Station",
    "Church",
    "Park",
    "Victoria",
    "Mill",
    "Green",
    "Manor",
    "Kings",
    "Queens",
    "School",
]
TOWN_ENDINGS = ["ton", "ham", "bury", "ford", "field", "wick", "mouth", "bridge", "by", "chester"]
DOMAINS = ["example.com", "example.net", "example.org"] + [
    f"{word}.example" for word in ["mail", "post", "inbox", "webmail", "fastnet", "homelink", "uni", "works"]
]
KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm", "1234567890")
ADJACENT_KEYS = {key: row[max(i - 1, 0) : i] + row[i + 1 : i + 2] for row in KEYBOARD for i, key in enumerate(row)}
PHONETIC_SUBSTITUTIONS = (
    ("ph", "f"), ("ck", "k"), ("ee", "ea"), ("ie", "y"), ("ll", "l"), ("tt", "t"), ("nn", "n"),
    ("son", "sen"), ("Mc", "Mac"), ("C", "K"), ("y", "i"), ("ou", "o"), ("z", "s"),
)  # fmt: skip
PLACEHOLDER_NAMES = ("Unknown", "Test", "N/A", "Customer")
PLACEHOLDER_DOBS = ("1900-01-01", "1900-01-01", "1970-01-01", "9999-12-31")
PLACEHOLDER_EMAILS = ("noemail@example.com", "noemail@example.com", "none@example.com", "n/a")
PLACEHOLDER_PHONES = ("00000000000", "00000000000", "01234567890", "99999999999")
FIRST_UPDATE = date(2015, 1, 1).toordinal()
UPDATE_DAYS = 3_650
DAYS_PER_YEAR = 365


@dataclass(frozen=True, slots=True)
class Source:
    """A source system's error rates, per record."""

    name: str
    typo_rate: float
    nickname_rate: float
    placeholder_rate: float
    missing_dob_rate: float
    missing_address_rate: float
    missing_email_rate: float
    missing_phone_rate: float


SOURCES = {
    Source("crm", 0.06, 0.10, 0.02, 0.12, 0.06, 0.20, 0.20): 30,
    Source("billing", 0.03, 0.02, 0.01, 0.05, 0.01, 0.40, 0.30): 22,
    Source("web", 0.08, 0.25, 0.04, 0.35, 0.30, 0.02, 0.45): 22,
    Source("support", 0.16, 0.20, 0.08, 0.40, 0.25, 0.45, 0.10): 14,
    Source("legacy", 0.12, 0.04, 0.12, 0.08, 0.04, 0.80, 0.45): 12,
}


@dataclass(frozen=True, slots=True)
class Address:
    number: int
    street: str
    street_type: str
    city: str
    postcode: str


@dataclass(slots=True)
class Person:
    is_female: bool
    first_name: str
    surname: str
    birth_ordinal: int
    address: Address
    landline: str
    email: str = ""


class WeightedSampler[T]:
    def __init__(self, rng: random.Random, items: Iterable[T], weights: Iterable[float]) -> None:
        self.random = rng.random
        self.items = list(items)
        self.cumulative_weights = list(accumulate(weights))

    def __call__(self) -> T:
        return self.items[bisect(self.cumulative_weights, self.random() * self.cumulative_weights[-1])]


def create_zipf_sampler[T](rng: random.Random, items: Sequence[T], power: float, shift: float) -> WeightedSampler[T]:
    """Zipf-Mandelbrot: the shift flattens the head, as in real name tables."""
    return WeightedSampler(rng, items, ((rank + shift) ** -power for rank in range(1, len(items) + 1)))


@cache
def fold_to_ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


@cache
def format_iso_date(ordinal: int) -> str:
    return date.fromordinal(ordinal).isoformat()


def load_faker_names(rng: random.Random, attribute: str) -> list[str]:
    """Return Faker's names: common English ones first, then those of the other locales shuffled."""
    head: list[str] = []
    tail: list[str] = []
    for locale in LOCALES:
        provider = importlib.import_module(f"faker.providers.person.{locale}").Provider
        names = getattr(provider, attribute, ())
        if isinstance(names, dict) and locale in LOCALES[:2]:
            head += sorted(names, key=lambda name: (-names[name], name))
        else:
            tail += sorted(names)
    rng.shuffle(tail)
    return [n for n in dict.fromkeys(head + tail) if len(fold_to_ascii(n)) > 2 and not set(n) & set(',"')]


class PeopleGenerator:
    def __init__(self, row_count: int, seed: int) -> None:
        self.rng = rng = random.Random(seed)
        self.random = rng.random
        namer = NickNamer()
        self.nicknames = {k: sorted(v) for k, v in namer.nickname_lookup.items() if v}
        self.first_name = {
            True: create_zipf_sampler(rng, load_faker_names(rng, "first_names_female"), 1.3, 14),
            False: create_zipf_sampler(rng, load_faker_names(rng, "first_names_male"), 1.4, 12),
        }
        real_surnames = load_faker_names(rng, "last_names")
        alphabetic_surnames = [name for name in real_surnames if name.isalpha() and len(name) > 4]
        surnames = dict.fromkeys(real_surnames)
        while len(surnames) < SURNAME_COUNT:  # the rare tail: halves of two real names
            a, b = self.choose_item(alphabetic_surnames), self.choose_item(alphabetic_surnames)
            surnames[a[: len(a) // 2 + 1] + b[len(b) // 2 :].lower()] = None
        self.surname = create_zipf_sampler(rng, list(surnames), 1.05, 10)
        self.domain = create_zipf_sampler(rng, DOMAINS, 1.2, 0)
        self.source = WeightedSampler(rng, SOURCES, SOURCES.values())
        self.cluster_size = WeightedSampler(rng, CLUSTER_SIZES, CLUSTER_SIZES.values())

        towns = [
            (
                self.choose_item(alphabetic_surnames) + self.choose_item(TOWN_ENDINGS),
                self.choose_item(LETTERS) + self.choose_item(LETTERS),
            )
            for _ in range(CITY_COUNT)
        ]
        town = create_zipf_sampler(rng, towns, 1.0, 1)
        street = create_zipf_sampler(rng, STREET_WORDS + alphabetic_surnames[:5_000], 1.0, 5)
        street_type = create_zipf_sampler(rng, list(STREET_TYPES), 1.0, 0)
        self.postcodes: list[tuple[str, str, str, str]] = []
        for _ in range(row_count // (ROWS_PER_HOUSEHOLD * HOUSEHOLDS_PER_POSTCODE) + 1):
            city, area = town()
            unit = f"{self.draw_integer(10)}{self.choose_item(LETTERS)}{self.choose_item(LETTERS)}"
            self.postcodes.append((street(), street_type(), city, f"{area}{1 + self.draw_integer(40)} {unit}"))

    def draw_integer(self, upper_bound: int) -> int:
        return int(self.random() * upper_bound)

    def choose_item[T](self, items: Sequence[T]) -> T:
        return items[int(self.random() * len(items))]

    def generate_address(self) -> Address:
        return Address(1 + self.draw_integer(90), *self.choose_item(self.postcodes))

    def generate_phone(self, prefix: str) -> str:
        return f"{prefix}{self.draw_integer(10**9):09d}"

    def generate_email(self, person: Person) -> str:
        first, last = fold_to_ascii(person.first_name), fold_to_ascii(person.surname)
        style = self.random()
        if style < 0.30:
            user = f"{first}.{last}"
        elif style < 0.55:
            user = f"{first[0]}{last}{self.draw_integer(100)}"
        elif style < 0.75:
            user = f"{first}{last}{format_iso_date(person.birth_ordinal)[2:4]}"
        elif style < 0.88:
            user = f"{first}_{self.draw_integer(10_000)}"
        else:
            user = f"{fold_to_ascii(self.surname())}{self.draw_integer(1_000)}"
        return f"{user}@{self.domain()}".lower().replace(" ", "").replace("'", "")

    def generate_household(self) -> list[Person]:
        """Return distinct people with similar records: partners, children, twins and people with the same name."""
        draw_random = self.random
        surname, address, landline = self.surname(), self.generate_address(), self.generate_phone("01")

        def create_member(is_female: bool, birth_ordinal: int, last: str = surname) -> Person:
            return Person(is_female, self.first_name[is_female](), last, birth_ordinal, address, landline)

        head = create_member(draw_random() < 0.5, date(1935, 1, 1).toordinal() + self.draw_integer(62 * DAYS_PER_YEAR))
        people = [head]
        if draw_random() < 0.45:
            birth_ordinal = head.birth_ordinal + self.draw_integer(10 * DAYS_PER_YEAR) - 5 * DAYS_PER_YEAR
            people.append(
                create_member(not head.is_female, birth_ordinal, surname if draw_random() < 0.7 else self.surname())
            )
        while head.birth_ordinal < date(1975, 1, 1).toordinal() and len(people) < 6 and draw_random() < 0.3:
            child = create_member(
                draw_random() < 0.5, head.birth_ordinal + 20 * DAYS_PER_YEAR + self.draw_integer(12 * DAYS_PER_YEAR)
            )
            people.append(child)
            if draw_random() < 0.05:
                people.append(create_member(draw_random() < 0.5, child.birth_ordinal))  # a twin
            elif child.is_female == head.is_female and draw_random() < 0.08:
                child.first_name = head.first_name  # named after the parent
        used_identities: set[tuple[str, int]] = set()
        for person in people:
            while (person.first_name, person.birth_ordinal) in used_identities:
                person.first_name = self.first_name[person.is_female]()
            used_identities.add((person.first_name, person.birth_ordinal))
            person.email = head.email if head.email and draw_random() < 0.12 else self.generate_email(person)
        return people

    def add_typo(self, text: str) -> str:
        if len(text) < 3:
            return text
        edit_selector, i = self.random(), self.draw_integer(len(text) - 1)
        if edit_selector < 0.2:
            for old, new in PHONETIC_SUBSTITUTIONS:
                if old in text:
                    return text.replace(old, new, 1)
        if edit_selector < 0.5:
            return text[:i] + self.choose_item(ADJACENT_KEYS.get(text[i].lower(), "e")) + text[i + 1 :]
        if edit_selector < 0.7:
            return text[:i] + text[i + 1 :]
        if edit_selector < 0.88:
            return text[:i] + text[i + 1] + text[i] + text[i + 2 :]
        return text[:i] + text[i] + text[i:]

    def render_names(self, person: Person, source: Source) -> tuple[str, str]:
        draw_random = self.random
        first, last = person.first_name, person.surname
        if draw_random() < source.nickname_rate and (short := self.nicknames.get(first.lower())):
            first = self.choose_item(short).title()
        elif draw_random() < 0.03:
            first = first[0]
        if draw_random() < source.typo_rate:
            first = self.add_typo(first)
        if draw_random() < source.typo_rate:
            last = self.add_typo(last)
        if draw_random() < source.placeholder_rate / 10:
            first = last = self.choose_item(PLACEHOLDER_NAMES)
        if draw_random() < 0.025:
            first, last = last, first
        return "" if draw_random() < 0.02 else first, "" if draw_random() < 0.01 else last

    def render_dob(self, person: Person, source: Source) -> str:
        draw_random = self.random
        if draw_random() < source.missing_dob_rate:
            return ""
        if draw_random() < source.placeholder_rate:
            return self.choose_item(PLACEHOLDER_DOBS)
        text = format_iso_date(person.birth_ordinal)
        if text[8:] <= "12" and draw_random() < 0.08:
            return f"{text[:4]}-{text[8:]}-{text[5:7]}"
        if draw_random() < source.typo_rate / 2:
            i = self.choose_item((2, 3, 3, 6, 9, 9))  # may give a date that does not exist
            return text[:i] + self.choose_item(ADJACENT_KEYS[text[i]]) + text[i + 1 :]
        return f"{text[:4]}-01-01" if draw_random() < 0.01 else text

    def render_address(self, address: Address, source: Source) -> str:
        draw_random = self.random
        if draw_random() < source.missing_address_rate:
            return f"{address.city if draw_random() < 0.4 else ''},,"
        street_type = STREET_TYPES[address.street_type] if draw_random() < 0.3 else address.street_type
        name = self.add_typo(address.street) if draw_random() < source.typo_rate else address.street
        street = f"{address.number} {name} {street_type}"
        city = self.add_typo(address.city) if draw_random() < source.typo_rate / 2 else address.city
        postcode = address.postcode
        if draw_random() < source.typo_rate / 2:
            postcode = self.add_typo(postcode).upper()
        if source.name == "web" and draw_random() < 0.4:
            postcode = postcode.replace(" ", "").lower()
        if draw_random() < source.placeholder_rate / 4:
            street, postcode = "Unknown", "ZZ99 9ZZ"
        return f"{'' if draw_random() < 0.04 else city},{'' if draw_random() < 0.05 else postcode},{street}"

    def render_contact(self, email: str, phone: str, source: Source) -> tuple[str, str]:
        draw_random = self.random
        if draw_random() < source.placeholder_rate:
            email = self.choose_item(PLACEHOLDER_EMAILS)
        elif draw_random() < source.missing_email_rate:
            email = ""
        elif draw_random() < source.typo_rate / 2:
            email = self.add_typo(email)
        if draw_random() < source.placeholder_rate:
            return email, self.choose_item(PLACEHOLDER_PHONES)
        if draw_random() < source.missing_phone_rate:
            return email, ""
        if draw_random() < source.typo_rate / 2:
            i = 2 + self.draw_integer(9)
            phone = phone[:i] + self.choose_item(ADJACENT_KEYS[phone[i]]) + phone[i + 1 :]
        if source.name == "web":
            return email, f"+44{phone[1:]}"
        return email, f"{phone[:5]} {phone[5:]}" if source.name == "crm" else phone

    def iter_person_lines(self, person: Person) -> Iterator[str]:
        """Yield one person's CSV lines, oldest first.

        `person` is mutated between lines and holds the true values at each yield.
        """
        draw_random = self.random
        mobile = self.generate_phone("07")
        seconds = sorted(self.draw_integer(UPDATE_DAYS * 86_400) for _ in range(self.cluster_size()))
        for second in seconds:
            source = self.source()
            first, last = self.render_names(person, source)
            phone = person.landline if draw_random() < 0.3 else mobile
            email, phone = self.render_contact(person.email, phone, source)
            line = f"{first},{last},{self.render_dob(person, source)},{self.render_address(person.address, source)}"
            if source.name == "legacy":
                line = (line if line.isascii() else fold_to_ascii.__wrapped__(line)).upper()
            day, second = divmod(second, 86_400)
            clock = f"{second // 3600:02d}:{second // 60 % 60:02d}:{second % 60:02d}"
            yield f"{line},{email},{phone},{source.name},{format_iso_date(FIRST_UPDATE + day)}T{clock}Z"
            if draw_random() < 0.12:
                person.address, person.landline = self.generate_address(), self.generate_phone("01")
            if person.is_female and draw_random() < 0.03:
                person.surname = self.surname()
            if draw_random() < 0.12:
                person.email = self.generate_email(person)
            if draw_random() < 0.07:
                mobile = self.generate_phone("07")

    def iter_labelled_lines(self) -> Iterator[tuple[str, int]]:
        cluster = 0
        while True:
            for person in self.generate_household():
                cluster += 1
                for line in self.iter_person_lines(person):
                    yield line, cluster


def main() -> None:
    args = parse_arguments(__doc__)
    generator = PeopleGenerator(args.rows, args.seed)
    lines = list(islice(generator.iter_labelled_lines(), args.rows))
    generator.rng.shuffle(lines)
    ids = generator.rng.sample(range(16**7, 16**8), args.rows)
    clusters: dict[int, int] = {}
    Path(args.prefix).parent.mkdir(parents=True, exist_ok=True)
    with (
        Path(f"{args.prefix}.csv").open("w", encoding="utf-8", newline="") as data_file,
        Path(f"{args.prefix}.truth.csv").open("w", encoding="utf-8", newline="") as truth_file,
    ):
        data_file.write(HEADER + "\n")
        truth_file.write("id,cluster\n")
        for number, (line, cluster) in zip(ids, lines, strict=True):
            data_file.write(f"r{number:x},{line}\n")
            truth_file.write(f"r{number:x},c{clusters.setdefault(cluster, len(clusters))}\n")


if __name__ == "__main__":
    main()
