"""This module reads the examples out of the manual's pages."""

import re

from support import ROOT


def blocks(page, language):
    """Return the text of each block of code in that language."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def write_the_files(page, folder):
    """Write each block that begins with a file's name as a comment, as a reader would."""
    folder.mkdir(exist_ok=True)
    for block in (*blocks(page, "python"), *blocks(page, "yaml")):
        if name := re.match(r"# (\S+\.\w+)\n", block):
            (folder / name[1]).write_text(block)
    return folder
