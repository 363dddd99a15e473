"""Generate fictitious product listings from shops that write in English, German and Chinese.

Near misses: the same model in another size or colour, the next model in the series, and an
accessory whose title names the product that it fits.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from common import RandomData, Record, write_dataset

# Names in the three languages, a usual price, a unit and its sizes.
CATEGORIES = [
    (("Laptop", "Notebook", "笔记本电脑"), 900, "GB", (256, 512, 1024)),
    (("Smartphone", "Handy", "智能手机"), 500, "GB", (64, 128, 256)),
    (("LED Monitor", "LED-Bildschirm", "显示器"), 250, "in", (24, 27, 32)),
    (("Cordless Drill", "Akku-Bohrschrauber", "电钻"), 120, "V", (12, 18, 20)),
    (("Electric Kettle", "Wasserkocher", "电热水壶"), 40, "ml", (1000, 1500, 1700)),
    (("Bluetooth Speaker", "Bluetooth-Lautsprecher", "蓝牙音箱"), 80, "W", (10, 20, 40)),
    (("Power Bank", "Powerbank", "移动电源"), 30, "mAh", (5000, 10000, 20000)),
    (("Backpack", "Rucksack", "双肩包"), 60, "L", (20, 28, 35)),
]
COLOURS = [
    ("Black", "Schwarz", "黑色"),
    ("White", "Weiß", "白色"),
    ("Silver", "Silber", "银色"),
    ("Blue", "Blau", "蓝色"),
    ("Red", "Rot", "红色"),
]
COVER_PREFIXES = ("Protective Cover for", "Schutzhülle für", "保护套 适用于")
MARKETING_PHRASES = (
    ("NEW", "Free Shipping", "Genuine", "- 2 Year Warranty", "(Latest Model)"),
    ("NEU", "OVP", "versandkostenfrei"),
    ("正品", "包邮", "新款"),
)
SHOPS = {"megamart": 0, "bytebarn": 0, "bazaar": 0, "technikhaus": 1, "haohuo": 2}  # and their languages


@dataclass(frozen=True)
class Product:
    brand: str
    series: str
    category_index: int
    letters: str
    number: int
    size: int
    colour: int
    price: float
    is_cover: bool = False

    @property
    def model(self) -> str:
        return f"{self.letters}-{self.number}{'ABC'[self.size]}{'KWSBR'[self.colour]}"


def iter_product_records(rng: RandomData, row_count: int) -> Iterator[list[Record]]:
    brands = [rng.generate_word() for _ in range(20 + row_count // 150)]
    series = {brand: [rng.generate_word() + rng.choice(["", " Pro", " Air"]) for _ in range(4)] for brand in brands}
    seen_keys: set[tuple[str, str, bool]] = set()
    while True:
        brand, category_index = rng.choose_skewed(brands), rng.randrange(len(CATEGORIES))
        letters = "".join(rng.choices("ABCDEGHKMNPRSTVX", k=2))
        price = CATEGORIES[category_index][1] * rng.lognormvariate(0, 0.4)
        variant = rng.randrange(3), rng.randrange(5)
        first = Product(
            brand, rng.choice(series[brand]), category_index, letters, rng.randint(100, 9000), *variant, price
        )
        variants = [
            replace(first, size=(first.size + 1) % 3, price=price * 1.2),
            replace(first, colour=(first.colour + 1) % 5),
            replace(first, number=first.number + rng.choice([1, 10, 100]), price=price * 1.1),
            replace(first, is_cover=True, price=rng.uniform(8, 25)),
        ]
        for product in [first, *(related_product for related_product in variants if rng.draw_boolean(0.13))]:
            if (key := (brand, product.model, product.is_cover)) not in seen_keys:
                seen_keys.add(key)
                barcode = "0" + rng.generate_digits(12)
                yield [render_record(rng, product, barcode) for _ in range(rng.draw_record_count())]


def render_record(rng: RandomData, product: Product, barcode: str) -> Record:
    shop = rng.choice(list(SHOPS))
    language, (names, _, unit, sizes) = SHOPS[shop], CATEGORIES[product.category_index]
    model = product.model.replace("-", rng.choice(["-", "-", "", " "]))
    details = [
        names[language],
        f"{sizes[product.size]}{rng.choice(['', ' '])}{unit}",
        COLOURS[product.colour][language],
    ]
    rng.shuffle(details)
    words = [product.brand, product.series * rng.draw_boolean(0.85), model * rng.draw_boolean(0.75)]
    words += [detail for detail in details if rng.draw_boolean(0.88)]
    if product.is_cover:
        words.insert(0, COVER_PREFIXES[language])
    if rng.draw_boolean(0.5 if shop == "bazaar" else 0.1):
        words.insert(rng.choice([0, len(words)]), rng.choice(MARKETING_PHRASES[language]))
    price = f"{product.price * rng.uniform(0.85, 1.15):.0f}.{rng.choice(['99', '00', '95'])}"
    return {
        "title": rng.add_noise(" ".join(filter(None, words))),
        "brand": rng.drop_randomly(rng.add_noise(product.brand + rng.choice(["", "", "", " Inc."]), 0.02), 0.2),
        "model": rng.drop_randomly(rng.add_noise("CV" * product.is_cover + model, 0.03), 0.4),
        "category": rng.drop_randomly(
            ("Accessories", "Zubehör", "配件")[language] if product.is_cover else names[language], 0.3
        ),
        "price": rng.drop_randomly(price.replace(".", ",") if language == 1 else price, 0.1),
        "gtin": rng.drop_randomly(barcode if rng.draw_boolean(0.7) else barcode[1:], 0.6),
        "shop": shop,
    }


if __name__ == "__main__":
    write_dataset(__doc__, iter_product_records)
