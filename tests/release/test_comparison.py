"""The comparison fails for what would break a program, and passes for what is only added."""

from typing import Annotated, Literal

import pytest
import typer
from fastapi import FastAPI
from pydantic import Field, create_model

from tests.release.facts import breaks, differences, read_facts, schema_fields, write_facts
from tests.release.interfaces import command_facts, object_fields, openapi_facts

FIELDS = {"name": (str, ...), "steps": (int, 10), "side": (Literal["left", "right"], "left")}


def model(title="Inner", **changes):
    """A change of None drops the field."""
    fields = {key: field for key, field in (FIELDS | changes).items() if field}
    return create_model("Outer", items=(list[create_model(title, **fields)] | None, None))


def compare(subject, new, old=None):
    old, new = ({subject: schema_fields(m.model_json_schema())} for m in (old or model(), new))
    return breaks(old, new)


@pytest.mark.parametrize(
    ("subject", "changes", "complaint"),
    [
        ("request", {"steps": None}, "items[].steps is gone"),
        ("reply", {"steps": None}, "items[].steps is gone"),
        ("request", {"steps": (int, 20)}, "had default 10, and now has 20"),
        ("request", {"steps": (str, 10)}, "had type"),
        ("request", {"steps": (int, Field(10, le=50))}, "had maximum null"),
        ("request", {"seed": (int, ...)}, "items[].seed is new and required"),
        ("request", {"side": (Literal["left", "up"], "left")}, "had values"),
        ("reply", {"name": (str | None, ...)}, "had type"),
        ("reply", {"name": (str, None)}, "had required true"),
    ],
)
def test_a_change_is_a_break(subject, changes, complaint):
    (found,) = compare(subject, model(**changes))

    assert complaint in found


@pytest.mark.parametrize(
    ("subject", "changes"),
    [
        ("request", {"seed": (int, 0)}),
        ("request", {"steps": (float | None, 10)}),
        ("request", {"extra": (create_model("Extra", needed=(int, ...)) | None, None)}),
        ("request", {"side": (Literal["left", "right", "both"], "left")}),
        ("reply", {"seed": (int, ...)}),
    ],
)
def test_an_addition_is_no_break(subject, changes):
    assert compare(subject, model(**changes)) == []


def test_names_and_descriptions_are_ignored():
    assert compare("reply", model("Other", name=(str, Field(description="Reworded.")))) == []


def test_a_union_may_gain_a_member_but_not_lose_one():
    def union(*tags):
        a, b, *others = (create_model(t, task=(Literal[t], t), score=(int, ...)) for t in tags)
        members = a | b | others[0] if others else a | b
        return create_model("Outer", result=(Annotated[members, Field(discriminator="task")], ...))

    assert compare("request", union("a", "b", "c"), union("a", "b")) == []
    assert "reply: result<c> is gone" in compare("reply", union("a", "b"), union("a", "b", "c"))


def as_function(function):
    return {"f": object_fields(function)}


def as_command(function):
    app = typer.Typer(add_completion=False)
    app.command()(function)
    return command_facts(typer.main.get_command(app), "f")


def as_route(function):
    app = FastAPI()
    app.get("/f")(function)
    return openapi_facts(app.openapi())


def released(file: str, fps: int = 1): ...
def dropped(file: str): ...
def renamed(file: str, rate: int = 1): ...
def other_default(file: str, fps: int = 2): ...
def newly_required(file: str, out: str, fps: int = 1): ...
def reordered(file: str, seed: int = 0, fps: int = 1): ...
def extended(file: str, fps: int = 1, seed: int = 0): ...


@pytest.mark.parametrize("facts_of", [as_function, as_command, as_route])
def test_parameters_may_only_be_added(facts_of):
    for changed in (dropped, renamed, other_default, newly_required):
        assert breaks(facts_of(released), facts_of(changed)), changed.__name__
    assert breaks(facts_of(released), facts_of(extended)) == []
    assert breaks(facts_of(released), {})


def test_a_python_parameter_keeps_its_position():
    assert breaks(as_function(released), as_function(reordered)) == [
        "f: fps had position 2, and now has 3"
    ]


def test_facts_are_read_as_they_were_written(tmp_path):
    facts = {"a": {"x": {"default": " = "}}, "b c": {"x": {"default": " = "}}, "d": {".": {}}}

    write_facts(tmp_path / "facts.txt", facts)

    assert read_facts(tmp_path / "facts.txt") == facts


def test_a_recorded_answer_may_gain_keys_and_be_rounded_differently():
    recorded = {"steps": [{"score": 0.5, "phase": "a"}]}

    assert not differences(recorded, {"steps": [{"score": 0.501, "phase": "a", "new": 1}]}, 0.01)
    for steps in ([{"score": 0.6, "phase": "a"}], [{"score": 0.5}], []):
        assert differences(recorded, {"steps": steps}, 0.01)
