"""Programs and stacks that were written against the first release keep working."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import typer

from spotwake_ops.cli import app
from support.mocked import declare

RELEASE = Path(__file__).with_name("release_1")
INTERFACE = json.loads((RELEASE / "interface.json").read_text())


def test_no_released_resource_is_renamed():
    """A rename replaces users' resources. Add an alias instead of editing the list."""
    stacks = [
        declare(registry={"name": "images", "resourceGroup": "group"}),
        declare("a100"),
        declare("fallback"),
        declare("existing-cluster", {"aadProfile": {"managed": True}}),
    ]
    declared = set()
    for stack in stacks:
        types = {each.urn: each for each in stack}
        for each in (each for each in stack if each.kind != "Stack"):
            chain, parent = [each.request.type], types.get(each.request.parent)
            while parent and parent.kind != "Stack":
                chain, parent = [parent.request.type, *chain], types.get(parent.request.parent)
            declared.add(f"{'$'.join(chain)}::{each.name}")
    assert set((RELEASE / "urns.txt").read_text().splitlines()) - declared == set()


def test_every_public_name_is_there_and_takes_its_arguments():
    for path, arguments in INTERFACE["python"].items():
        module, name, *method = path.split(":")
        found = getattr(import_module(module), name)
        found = getattr(found, *method) if method else found
        taken = [each for each in inspect.signature(found).parameters if each in arguments]
        assert taken == arguments, path


def test_every_command_is_there_and_takes_its_flags():
    commands = typer.main.get_command(app).commands
    for name, flags in INTERFACE["commands"].items():
        assert set(flags) <= {flag for each in commands[name].params for flag in each.opts}, name
