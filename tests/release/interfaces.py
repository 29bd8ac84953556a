"""Reads the facts of each public interface from the code that is installed."""

import ast
import enum
import importlib
import inspect
import io
import math
import pkgutil
import re
import typing
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel, TypeAdapter

import scopewise.cli
import scopewise_schemas
from benchmarks.drill.cluster import eventually
from scopewise_schemas.streams import ClientMessage, ServerMessage, StreamQuery
from scopewise_service.settings import Settings
from tests.release.facts import ROOT, schema_fields
from tests.service.harness import frame, serving

PUBLIC_MODULES = (
    "scopewise",
    "scopewise.client",
    "scopewise.client.feed",
    "scopewise.client.source",
    *(f"scopewise_schemas.{m.name}" for m in pkgutil.iter_modules(scopewise_schemas.__path__)),
)
_SPECIAL_METHODS = ("__init__", "__enter__", "__exit__", "__iter__", "__len__", "__call__")


def routes():
    with TemporaryDirectory() as data, serving(Path(data)) as api:
        return openapi_facts(api.get("/openapi.json").json())


def openapi_facts(document):
    facts = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            request = {ROOT: {"needs_key": True} if operation.get("security") else {}}
            for parameter in operation.get("parameters", ()):
                name = f"{parameter['in']}:{parameter['name']}"
                request |= schema_fields(parameter["schema"], document, name)
                request[name] |= _required(parameter.get("required"))
            if body := operation.get("requestBody"):
                request["body"] = _required(body.get("required"))
                for media, content in body["content"].items():
                    facts[f"{route} request {media}"] = schema_fields(content["schema"], document)
            facts[f"{route} request"] = request
            for status, reply in operation["responses"].items():
                if not reply.get("content"):
                    facts[f"{route} reply {status}"] = {ROOT: {}}
                for media, content in reply.get("content", {}).items():
                    schema = content.get("schema", {})
                    facts[f"{route} reply {status} {media}"] = schema_fields(schema, document)
    return facts


def _required(is_required):
    return {"required": True} if is_required else {}


def streams():
    return {
        "/v1/streams query": _type_fields(StreamQuery),
        "/v1/streams message": _type_fields(ClientMessage),
        "/v1/streams reply": _type_fields(ServerMessage, "serialization"),
    }


def _type_fields(annotation, mode="validation", **options):
    return schema_fields(TypeAdapter(annotation).json_schema(mode=mode), **options)


def commands():
    (app,) = {value for value in vars(scopewise.cli).values() if isinstance(value, typer.Typer)}
    return command_facts(typer.main.get_command(app), "scopewise")


def command_facts(command, name):
    """Arguments are known by their position, and options by each of their flags."""
    fields, position = {ROOT: {}}, 0
    for parameter in command.params:
        names = [*parameter.opts, *parameter.secondary_opts]
        if parameter.param_type_name == "argument":
            position += 1
            names = [f"argument{position}"]
        annotation = typing.get_type_hints(command.callback).get(parameter.name, bool)
        traits = _parameter_traits(parameter, annotation)
        fields |= dict.fromkeys(names, traits)
    facts = {name: fields}
    for word, subcommand in getattr(command, "commands", {}).items():
        facts |= command_facts(subcommand, f"{name} {word}")
    return facts


def _parameter_traits(parameter, annotation):
    fields = _type_fields(annotation)
    traits = fields.get("[]", fields[ROOT])
    traits["type"] = "|".join(kind for kind in traits["type"].split("|") if kind != "null")
    optional = {
        "default": _plain(parameter.default),
        "minimum": getattr(parameter, "min", None),
        "maximum": getattr(parameter, "max", None),
        "repeats": "[]" in fields or None,
        "required": parameter.required or None,
        "variable": parameter.envvar,
    }
    return traits | {key: value for key, value in optional.items() if value is not None}


def _plain(value):
    """Give a default or a constant as JSON. Of any other object, only its presence is kept."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else "an object"


def variables():
    prefix = Settings.model_config["env_prefix"]
    fields = schema_fields(Settings.model_json_schema())
    return {"variables": {prefix + n.upper(): t for n, t in fields.items() if n != ROOT}}


def metrics():
    """A metric shows its labels only once it has counted something, so each is made to."""
    black = io.BytesIO()
    Image.new("RGB", (64, 64)).save(black, "PNG")
    with TemporaryDirectory() as data, serving(Path(data)) as api:
        api.upload("surgery", frame(1), wait=60).raise_for_status()
        with api.stream(fps=1) as live:
            live.ask(frame(1))
            live.ask(black.getvalue())
            live.end()
        with api.stream(model="unknown") as refused:
            refused.close_code()
        eventually(lambda: api.metric("exam_seconds_count"))
        families = text_string_to_metric_families(api.get("/metrics").text)
    fields = {}
    for family in families:
        if family.name.startswith("scopewise_") and not family.name.endswith("_created"):
            fields[family.name] = {"kind": family.type}
            labels = {label for sample in family.samples for label in sample.labels}
            fields |= {f"{family.name}.{label}": {} for label in labels}
    return {"/metrics reply": fields}


def python_names(subjects=None):
    """Describe the public names, or else those of `subjects`, wherever they are now defined."""
    if subjects is None:
        modules = map(importlib.import_module, PUBLIC_MODULES)
        subjects = [f"{m.__name__}:{name}" for m in modules for name in _names_offered(m)]
    facts = {}
    for subject in subjects:
        module, name = subject.split(":")
        try:
            value = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            continue
        # A later release may write a higher format. The stored files show that it reads this one.
        facts[subject] = {ROOT: {}} if name.endswith("_FORMAT") else object_fields(value)
    return facts


def _names_offered(module):
    names = set(getattr(module, "__all__", ()))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names.update(target.id for target in targets if isinstance(target, ast.Name))
    return sorted(name for name in names if name == "__version__" or not name.startswith("_"))


def object_fields(value):
    if typing.get_origin(value):
        try:
            return _type_fields(value, depth=0)
        except TypeError:
            return {ROOT: {}}
    if inspect.isclass(value):
        return _class_fields(value)
    if callable(value):
        return {ROOT: {"kind": "function"}} | _parameters(value, "")
    return {ROOT: {"value": _plain(value)}}


def _class_fields(kind):
    fields = {ROOT: {}}
    if issubclass(kind, BaseModel):
        fields = _type_fields(kind, depth=1)
        fields.get("format", {}).pop("default", None)
    elif issubclass(kind, enum.Enum):
        fields |= {name: {"value": member.value} for name, member in kind.__members__.items()}
    elif issubclass(kind, Exception):
        fields[ROOT] = {"values": sorted(base.__name__ for base in kind.__mro__[1:-2])}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith(("scopewise", kind.__module__)):
            continue
        for name in re.findall(r"\bself\.([a-z]\w*)(?::.*)? = ", inspect.getsource(base)):
            fields.setdefault(name, {})
        for name in vars(base):
            if name in _SPECIAL_METHODS or not name.startswith(("_", "model_config")):
                fields.setdefault(name, {})
                if inspect.isroutine(member := getattr(kind, name, None)):
                    fields |= {name: {"kind": "method"}} | _parameters(member, f"{name}.")
    return fields


def _parameters(function, prefix):
    fields = {}
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            fields[prefix + ("*" if parameter.kind is parameter.VAR_POSITIONAL else "**")] = {}
            continue
        traits = _required(parameter.default is parameter.empty)
        if not traits and parameter.default is not None:
            traits["default"] = _plain(parameter.default)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            traits["position"] = position
        is_named = parameter.kind is not parameter.POSITIONAL_ONLY
        fields[prefix + (parameter.name if is_named else str(position))] = traits
    return fields


INTERFACES = {
    "routes": routes,
    "streams": streams,
    "commands": commands,
    "variables": variables,
    "metrics": metrics,
    "python": python_names,
}
"""The function that reads each interface, by the name of its file in a release's folder."""
