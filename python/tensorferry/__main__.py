"""The program's entry point."""

import gc


def main() -> None:
    # What is imported and what a large checkpoint allocates lives to the end; scanning it is wasted time.
    gc.set_threshold(100_000, 50, 50)
    from tensorferry import cli

    cli.main()


if __name__ == "__main__":
    main()
