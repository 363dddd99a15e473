"""Generate fictitious music recordings, tagged in five languages and three scripts.

Near misses: the other tracks of an album, a live version or remix, a numbered second part, and a
cover by another artist. One recording may also turn up on a compilation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from common import RandomData, Record, transliterate_cyrillic, write_dataset

LANGUAGES = {
    "en_US": ("English", "eng", "en"),
    "fr_FR": ("French", "fre", "fr"),
    "es_ES": ("Spanish", "spa", "es"),
    "ru_RU": ("Russian", "rus", "ru"),
    "ja_JP": ("Japanese", "jpn", "ja"),
}


@dataclass(frozen=True)
class Recording:
    title: str
    artist: str
    album: str
    track: int
    seconds: int
    year: int
    locale: str


def iter_recording_records(rng: RandomData, row_count: int) -> Iterator[list[Record]]:
    while True:
        locale = rng.choices(list(LANGUAGES), [6, 2, 2, 2, 1])[0]
        artist, debut = generate_artist(rng, locale), rng.randint(1962, 2015)
        for _ in range(rng.randint(1, 3)):
            album, year = generate_phrase(rng, locale), debut + rng.randint(0, 10)
            for track in rng.sample(range(1, 15), rng.randint(1, 8)):
                title = "Intro" if track == 1 and rng.draw_boolean(0.3) else generate_phrase(rng, locale)
                song = Recording(title, artist, album, track, rng.randint(100, 420), year, locale)
                for recording in [song, *generate_variants(rng, song)]:
                    yield [render_record(rng, recording) for _ in range(rng.draw_record_count(5))]


def generate_phrase(rng: RandomData, locale: str) -> str:
    words = rng.get_faker(locale).words(rng.choice([1, 2, 2, 3, 3, 4]))
    text = ("の" if locale == "ja_JP" else " ").join(words)
    return text.title() if locale == "en_US" else text.capitalize()


def generate_artist(rng: RandomData, locale: str) -> str:
    fake = rng.get_faker(locale)
    if rng.draw_boolean(0.55):
        return f"{fake.first_name()} {fake.last_name()}"
    return "The " * (locale == "en_US") + generate_phrase(rng, locale)


def generate_variants(rng: RandomData, song: Recording) -> list[Recording]:
    def create_variant(**changes: str) -> Recording:
        later = replace(song, track=rng.randint(1, 14), year=song.year + rng.randint(1, 9))
        return replace(later, seconds=song.seconds + rng.randint(15, 120), **changes)  # type: ignore[arg-type]

    variants = [
        create_variant(title=f"{song.title} (Live)", album=f"Live in {rng.get_faker(song.locale).city()}"),
        create_variant(title=f"{song.title} ({rng.generate_word()} Remix)", album=f"{song.album} Remixed"),
        create_variant(artist=generate_artist(rng, song.locale), album=generate_phrase(rng, song.locale)),
        replace(song, title=f"{song.title}, Part II", track=song.track + 14, seconds=rng.randint(100, 420)),
    ]
    return [recording for recording in variants if rng.draw_boolean(0.04)]


def render_record(rng: RandomData, recording: Recording) -> Record:
    source = rng.choice(["store", "radio", "rip", "wiki", "stream"])
    title, artist, album, track, year = (
        recording.title,
        recording.artist,
        recording.album,
        recording.track,
        recording.year,
    )
    if rng.draw_boolean(0.07):
        album, track, year = f"Greatest Hits Vol. {rng.randint(1, 4)}", rng.randint(1, 20), year + 12
    if rng.draw_boolean(0.1):
        title += rng.choice([" (Remastered)", " - Album Version", f" (feat. {rng.generate_word()})"])
    if source == "wiki" and " " in artist:
        artist = ", ".join(reversed(artist.split(" ", 1)))
    if source == "radio" and rng.draw_boolean(0.4):
        title, artist, album = map(transliterate_cyrillic, (title, artist, album))
    if source == "rip" and rng.draw_boolean(0.5):
        title, artist = (f"{artist} - {title}", "") if rng.draw_boolean(0.5) else (f"{track:02}-{title}", artist)
    seconds = recording.seconds + rng.choice([0, 0, 0, -1, 1, 2])
    length = {"store": str(seconds * 1000 + rng.randrange(1000)), "radio": str(seconds)}
    return {
        "title": rng.add_noise(title, 0.12),
        "artist": rng.drop_randomly(rng.add_noise(artist), 0.05),
        "album": rng.drop_randomly(rng.add_noise(album), 0.2),
        "track": rng.drop_randomly(f"{track:02}" if source == "rip" else str(track), 0.2),
        "length": rng.drop_randomly(length.get(source, f"{seconds // 60}:{seconds % 60:02}"), 0.15),
        "year": rng.drop_randomly(f"'{year % 100:02}" if rng.draw_boolean(0.1) else str(year), 0.25),
        "language": rng.drop_randomly(rng.choice(LANGUAGES[recording.locale]), 0.3),
        "source": source,
    }


if __name__ == "__main__":
    write_dataset(__doc__, iter_recording_records)
