"""Shared generator code: the command line, the two output files and simulated data entry errors."""

import argparse
import csv
import random
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from faker import Faker

Record = dict[str, str]
# Yields the records of each entity.
EntityGenerator = Callable[["RandomData", int], Iterator[list[Record]]]

_CYRILLIC = "абвгдеёжзийклмнопрстуфхцчшщъыьэюя"
_LATIN = "a,b,v,g,d,e,e,zh,z,i,y,k,l,m,n,o,p,r,s,t,u,f,kh,ts,ch,sh,shch,,y,,e,yu,ya"
_CYRILLIC_TO_LATIN = dict(zip(_CYRILLIC, _LATIN.split(","), strict=True))
_ROMANISE = str.maketrans(
    _CYRILLIC_TO_LATIN | {key.upper(): value.title() for key, value in _CYRILLIC_TO_LATIN.items()}
)
_GERMAN = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss"})
_STREET_ABBREVIATIONS = {
    **{"Street": "St", "Avenue": "Ave", "Road": "Rd", "Drive": "Dr", "Suite": "Ste", "straße": "str."},
    **{"Straße": "Str.", "avenue": "av.", "boulevard": "bd", "Calle": "C/", "Avenida": "Avda.", "Rua": "R."},
    **{"ул. ": "улица ", "丁目": "-"},
}


class RandomData(random.Random):
    def draw_boolean(self, probability: float) -> bool:
        return self.random() < probability

    def choose_skewed(self, items: Sequence[str]) -> str:
        """Return a random item, strongly favouring early ones."""
        return items[int(len(items) * self.random() ** 2.5)]

    def generate_digits(self, count: int) -> str:
        return f"{self.randrange(10**count):0{count}}"

    def draw_record_count(self, max_count: int = 6) -> int:
        return min(max_count, 1 + int(self.expovariate(0.75)))

    def generate_word(self) -> str:
        """Return a pronounceable random name."""
        starts = "b br c d dr f g gl h k l m n p pr qu r s st t tr v z".split(" ")  # noqa: SIM905
        syllables = (self.choice(starts) + self.choice("aaeeiioou") for _ in range(self.randint(2, 3)))
        return ("".join(syllables) + self.choice(["", "", "n", "x", "r", "s", "l"])).title()

    @cache  # noqa: B019 (one RandomData lives as long as the process)
    def get_faker(self, locale: str) -> Faker:
        faker = Faker(locale)
        faker.seed_instance(self.getrandbits(32))
        return faker

    def add_typo(self, text: str) -> str:
        """Return `text` with one character dropped, doubled, swapped or replaced by another from `text`."""
        if len(text) < 4:
            return text
        index = self.randrange(1, len(text) - 1)
        current, following = text[index], text[index + 1]
        wrong = self.choice([char for char in text[1:] if char.isdigit() == current.isdigit()])
        edit = self.choice([following, current * 2 + following, following + current, wrong + following])
        return text[:index] + edit + text[index + 2 :]

    def add_noise(self, text: str, typo_rate: float = 0.08) -> str:
        """Return `text` with random typos and changes of accents, case and spacing."""
        if self.draw_boolean(typo_rate):
            text = self.add_typo(text)
        if self.draw_boolean(0.12):
            text = strip_accents(text.translate(_GERMAN) if self.draw_boolean(0.5) else text)
        if self.draw_boolean(0.12):
            text = text.upper() if self.draw_boolean(0.7) else text.lower()
        return text.replace(" ", "  ", 1) if self.draw_boolean(0.02) else text

    def drop_randomly(self, text: str, missing_rate: float) -> str:
        """Return `text`, or with probability `missing_rate` an empty string or occasionally a placeholder."""
        if not self.draw_boolean(missing_rate):
            return text
        return self.choice(["N/A", "-", "unknown"]) if self.draw_boolean(0.06) else ""

    def format_street(self, text: str) -> str:
        if self.draw_boolean(0.45):
            for long, short in _STREET_ABBREVIATIONS.items():
                text = text.replace(long, short)
        return self.add_noise(text)

    def format_phone(self, country: str, number: str) -> str:
        area, first, last = number[:3], number[3:-4], (self.generate_digits(1) + number[-3:])
        last = last if self.draw_boolean(0.03) else number[-4:]
        trunk = "" if country == "1" else "0"
        return self.choice(
            [
                f"+{country} {area} {first} {last}",
                f"+{country}{area}{first}{last}",
                f"({trunk}{area}) {first}-{last}",
                f"{trunk}{area}/{first}-{last}",
            ]
        )


def strip_accents(text: str) -> str:
    letters = unicodedata.normalize("NFD", text)
    return unicodedata.normalize("NFC", "".join(char for char in letters if not "\u0300" <= char <= "\u036f"))


def transliterate_cyrillic(text: str) -> str:
    return text.translate(_ROMANISE)


def to_slug(text: str) -> str:
    return "".join(
        char for char in strip_accents(transliterate_cyrillic(text)).lower() if char.isascii() and char.isalnum()
    )


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", metavar="ROWS", type=int)
    parser.add_argument("prefix", metavar="OUT_PREFIX")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.rows < 1:
        parser.error("ROWS must be at least 1")
    return options


def write_dataset(description: str | None, generate_entities: EntityGenerator) -> None:
    """Write OUT_PREFIX.csv and OUT_PREFIX.truth.csv (id,cluster). The same size and seed give the same bytes."""
    options = parse_arguments(description)
    rng = RandomData(options.seed)
    labelled = (
        (entity_index, record)
        for entity_index, entity_records in enumerate(generate_entities(rng, options.rows))
        for record in entity_records
    )
    rows = list(islice(labelled, options.rows))
    rng.shuffle(rows)
    ids = [f"r{number:x}" for number in rng.sample(range(16**7, 16**8), len(rows))]
    Path(options.prefix).parent.mkdir(parents=True, exist_ok=True)
    with (
        Path(f"{options.prefix}.csv").open("w", encoding="utf-8", newline="") as data_file,
        Path(f"{options.prefix}.truth.csv").open("w", encoding="utf-8", newline="") as truth_file,
    ):
        data_writer, truth_writer = (csv.writer(file, lineterminator="\n") for file in (data_file, truth_file))
        data_writer.writerow(["id", *rows[0][1]])
        truth_writer.writerow(["id", "cluster"])
        for record_id, (entity_index, record) in zip(ids, rows, strict=True):
            data_writer.writerow([record_id, *record.values()])
            truth_writer.writerow([record_id, f"c{entity_index}"])
