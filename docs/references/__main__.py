"""This program writes the references into the manual's folder."""

from pathlib import Path

from references import PAGES

for name, page in PAGES.items():
    (Path(__file__).parents[1] / name).write_text(page())
