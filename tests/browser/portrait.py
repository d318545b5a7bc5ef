"""Retakes the README's picture. Run as `python -m tests.browser.portrait`."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from tests.browser.lab import REPOSITORY, run_cell, running_lab, settled

CELL = 'import opik_verify_nb as ov\n\nov.demo("hold").widget()'


def main():
    with (
        TemporaryDirectory() as folder,
        running_lab(Path(folder)) as lab,
        lab.page(width=1280, height=1500, scale=1.5) as page,
    ):
        lab.open(page, lab.write("release.ipynb", CELL))
        cell = run_cell(page, 0)
        settled(cell.locator(".ovx"))
        top, table = (
            cell.locator(s).bounding_box() for s in (".jp-InputArea-editor", ".ovx-items")
        )
        height = table["y"] + table["height"] + 8 - top["y"]
        shot = page.screenshot(clip=top | {"height": height})
    # A palette makes the file a third of the size, and the page has few colours.
    picture = Image.open(io.BytesIO(shot)).convert("RGB").quantize(256, dither=Image.Dither.NONE)
    picture.save(REPOSITORY / "docs/images/widget.png", optimize=True)


if __name__ == "__main__":
    main()
