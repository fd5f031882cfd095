"""These modules generate the manual's references from the code. `make docs` writes them."""

from references import codes, commands, request, settings

PAGES = {
    "settings.md": settings.page,
    "request.md": request.page,
    "commands.md": commands.page,
    "codes.md": codes.page,
}
