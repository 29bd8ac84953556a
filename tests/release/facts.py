"""Facts about a public interface: how they are stored, read from JSON Schema, and compared.

Facts are shaped as `{subject: {field: traits}}`. A subject is one thing that a program relies on,
such as a command or the body of a reply. A subject whose name has the word `reply` is read by the
program, and every other is given by it. An input may come to accept more, and a reply may come to
promise more, but not the other way round.
"""

import json
import math
import re
from collections import defaultdict

LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
ROOT = "."
"""The field that stands for the subject itself."""


def write_facts(path, facts):
    """Write a line for each field. Subjects that have the same fields share one block."""
    blocks = defaultdict(list)
    for subject, fields in sorted(facts.items()):
        lines = (
            f"  {name} = {json.dumps(fields[name], sort_keys=True)}" for name in sorted(fields)
        )
        blocks[tuple(lines)].append(subject)
    texts = ("\n".join([*subjects, *lines]) for lines, subjects in blocks.items())
    path.write_text("\n\n".join(texts) + "\n")


def read_facts(path):
    facts = {}
    for block in path.read_text().strip().split("\n\n"):
        lines = block.splitlines()
        pairs = [line.strip().split(" = ", 1) for line in lines if line.startswith(" ")]
        for subject in (line for line in lines if not line.startswith(" ")):
            facts[subject] = {name: json.loads(traits) for name, traits in pairs}
    return facts


def schema_fields(schema, document=None, name=ROOT, depth=math.inf):
    """List the fields of a JSON Schema, with no trace of titles, descriptions or model names.

    `a.b` is a property, `a[]` an item, `a{}` a mapping's value, and `a<surgery>` one member of a
    tagged union. `document` holds what `$ref` points to. `depth` limits the nesting of objects.
    """
    document = document or schema
    choices = list(_choices(schema, document))
    fields = {name: _traits(choices)}
    stem = "" if name == ROOT else name
    models = [choice for choice in choices if "properties" in choice]
    for choice in choices:
        parts = {f"[{n}]": item for n, item in enumerate(choice.get("prefixItems", []))}
        parts |= {"[]": choice.get("items"), "{}": choice.get("additionalProperties")}
        parts |= {"{key}": choice.get("propertyNames")}
        for suffix, part in parts.items():
            if isinstance(part, dict):
                fields |= schema_fields(part, document, stem + suffix, depth)
    for model in models:
        owner = stem
        if len(models) > 1 or "discriminator" in model:
            owner += f"<{_tag(model)}>"
            fields[owner] = {}
        for key, part in model["properties"].items() if depth else ():
            field = f"{owner}.{key}".removeprefix(".")
            fields |= schema_fields(part, document, field, depth - 1)
            if key in model.get("required", ()):
                fields[field]["required"] = True
    return fields


def _choices(schema, document):
    """Yield each member of a union, with references resolved."""
    rest = {k: v for k, v in schema.items() if k not in ("$ref", "anyOf", "oneOf", "allOf")}
    members = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    if "$ref" in schema:
        members = [document]
        for step in schema["$ref"].split("/")[1:]:
            members = [members[0][step]]
    for member in members:
        yield from _choices(member | rest, document)
    if not members:
        yield schema


def _tag(model):
    constants = (part["const"] for part in model["properties"].values() if "const" in part)
    return next(constants, None) or "+".join(sorted(model.get("required", ())))


def _traits(choices):
    traits, types, values = {}, set(), set()
    for choice in choices:
        kept = ("default", "pattern", *LOWER_LIMITS, *UPPER_LIMITS)
        traits |= {key: choice[key] for key in kept if choice.get(key) is not None}
        if choice.get("format") == "binary" or "contentMediaType" in choice:
            types.add("binary")
        elif "type" in choice:
            types.add("date-time" if choice.get("format") == "date-time" else choice["type"])
        values.update(choice.get("enum", [choice["const"]] if "const" in choice else []))
    # A new member that is closed takes nothing from the union's open ones.
    objects = [choice for choice in choices if choice.get("type") == "object"]
    if objects and all(choice.get("additionalProperties") is False for choice in objects):
        traits["closed"] = True
    if types:
        traits["type"] = "|".join(sorted(types))
    if values:
        traits["values"] = sorted(values)
    return traits


def breaks(released, current):
    """List each way in which a program that was written against `released` could now fail."""
    found = []
    for subject, fields in released.items():
        if subject not in current:
            found.append(f"{subject}: is gone")
            continue
        now, is_reply = current[subject], "reply" in subject.split()
        for name, traits in fields.items():
            changes = _changes(traits, now[name], is_reply) if name in now else ["is gone"]
            found += [f"{subject}: {name} {change}" for change in changes]
        for name in sorted(now.keys() - fields.keys()):
            if not is_reply and now[name].get("required") and _owner(name) in (ROOT, *fields):
                found.append(f"{subject}: {name} is new and required")
    return found


def _owner(name):
    return re.sub(r"\.?[^.]*$", "", name, count=1) or ROOT


def _changes(old, new, is_reply):
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key), new.get(key)
        if before != after and not _is_harmless(key, before, after, is_reply):
            yield f"had {key} {json.dumps(before)}, and now has {json.dumps(after)}"


def _is_harmless(key, before, after, is_reply):
    if key == "required":
        return bool(after) == is_reply
    if key == "default":
        return isinstance(before, dict) and isinstance(after, dict) and is_kept(before, after)
    if key == "type":
        narrow, wide = (after, before) if is_reply else (before, after)
        return wide is None or (narrow is not None and _types(narrow) <= _types(wide))
    if key == "values":
        if before is None or after is None:
            return (before is None) == is_reply
        return set(before) <= set(after)
    if key in ("closed", "pattern", "needs_key", *LOWER_LIMITS, *UPPER_LIMITS):
        if is_reply or after is None or before is None:
            return is_reply or after is None
        return after < before if key in LOWER_LIMITS else key in UPPER_LIMITS and after > before
    return before is None


def _types(text):
    types = set(text.split("|"))
    return types | {"integer"} if "number" in types else types


def is_kept(recorded, current):
    return not differences(recorded, current)


def differences(recorded, current, tolerance=0, where="$"):
    """List what is in the JSON value `recorded` but not in `current`, which may have more keys."""
    if isinstance(recorded, dict) and isinstance(current, dict):
        found = [f"{where}.{key} is gone" for key in recorded if key not in current]
        for key in (key for key in recorded if key in current):
            found += differences(recorded[key], current[key], tolerance, f"{where}.{key}")
        return found
    if isinstance(recorded, list) and isinstance(current, list) and len(recorded) == len(current):
        pairs = enumerate(zip(recorded, current, strict=True))
        return [d for n, pair in pairs for d in differences(*pair, tolerance, f"{where}[{n}]")]
    if isinstance(recorded, float) and isinstance(current, int | float):
        is_same = abs(recorded - current) <= tolerance
    else:
        is_same = recorded == current
    return [] if is_same else [f"{where} was {recorded!r:.200}, and is now {current!r:.200}"]
