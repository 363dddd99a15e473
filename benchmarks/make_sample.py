"""Write the demo's sample: generated people, as three systems with their own columns would export them."""

import csv
import json
from pathlib import Path

from harness import get_people_csv

SAMPLE_DIRECTORY = Path(__file__).resolve().parent.parent / "goldhub" / "sample"


def to_crm_row(number: int, row: dict[str, str]) -> dict[str, str]:
    return {"id": f"C{number:04}"} | {name: row[name] for name in row if name not in ("id", "source")}


def to_billing_row(number: int, row: dict[str, str]) -> dict[str, str]:
    return {
        "Account No": f"{7000 + number:06}",
        "Account Holder": f"{row['surname']}, {row['first_name']}".strip(", "),
        "Date of Birth": "/".join(reversed(row["dob"].split("-"))),
        "Address": row["street"],
        "Town": row["city"],
        "Postal Code": row["postcode"],
        "Tel": row["phone"],
        "E-Mail": row["email"],
    }


def to_web_document(number: int, row: dict[str, str]) -> dict[str, object]:
    return {
        "userId": number,
        "name": {"given": row["first_name"], "family": row["surname"]},
        "birthday": row["dob"] or None,
        "contact": {"email": row["email"], "mobile": row["phone"] or None},
        "zip": row["postcode"] or None,
        "lastModified": row["updated_at"],
    }


def write_csv(name: str, rows: list[dict[str, str]], separator: str) -> None:
    with (SAMPLE_DIRECTORY / name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=separator, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main() -> None:
    with get_people_csv(600).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))

    def select_numbered_rows(*sources: str) -> list[tuple[int, dict[str, str]]]:
        return list(enumerate((row for row in rows if row["source"] in sources), 1))

    write_csv("crm.csv", [to_crm_row(*numbered_row) for numbered_row in select_numbered_rows("crm", "support")], ",")
    write_csv(
        "billing.csv",
        [to_billing_row(*numbered_row) for numbered_row in select_numbered_rows("billing", "legacy")],
        ";",
    )
    users = ",\n".join(
        json.dumps(to_web_document(*numbered_row), ensure_ascii=False) for numbered_row in select_numbered_rows("web")
    )
    (SAMPLE_DIRECTORY / "web.json").write_text(f"[\n{users}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
