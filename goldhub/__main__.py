"""Entry point of the `goldhub` command."""

from goldhub.common.process_tuning import configure_process


def run() -> None:
    configure_process()
    from goldhub.cli import main

    main(prog_name="goldhub")


if __name__ == "__main__":
    run()
