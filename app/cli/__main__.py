"""Entry point of `python -m plantmap.app.cli`."""

from plantmap.app.cli import main

if __name__ == "__main__":
    main(prog_name="plantmap")
