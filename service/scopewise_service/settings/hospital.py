"""Defines the settings of the hospital's other systems: PACS, FHIR and webhooks."""

import json
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    NonNegativeFloat,
    PositiveFloat,
    SecretStr,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

from scopewise_schemas.base import Schema, Task
from scopewise_schemas.deliveries import DestinationKind
from scopewise_schemas.options import Options
from scopewise_service.settings.base import SettingsGroup

_MAX_DESTINATIONS = 32


def _from_json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("give a JSON list") from None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Rule(Schema):
    """Chooses how the DICOM instances that it matches are analysed."""

    model_config = ConfigDict(extra="forbid")

    match: dict[str, Annotated[list[str], BeforeValidator(_as_list)]] = Field(default_factory=dict)
    """Each attribute, by its keyword, must fit one of its patterns."""
    task: Task | None
    """With None, the instances are acknowledged and not kept."""
    model: str = ""
    options: Options = Options()

    @field_validator("match")
    @classmethod
    def _names_attributes(cls, match: dict[str, list[str]]) -> dict[str, list[str]]:
        from pydicom.datadict import tag_for_keyword

        if unknown := [keyword for keyword in match if not (keyword and tag_for_keyword(keyword))]:
            raise ValueError(f"{unknown[0]!r} is no DICOM keyword, as BodyPartExamined is")
        return match

    @field_serializer("options")
    def _only_those_given(self, options: Options) -> dict[str, object]:
        return options.model_dump(mode="json", exclude_unset=True)


class Destination(Schema):
    """Describes a system that is sent reports or webhooks."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    kind: DestinationKind
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,39}$")]
    """Its deliveries are stored under this name. The default is the kind."""
    url: SecretStr
    authorization: SecretStr | None = None
    """This is the value of the header."""
    secret: Annotated[SecretStr, Field(min_length=16)] | None = None
    """This signs webhooks."""
    ca_file: FilePath | None = None
    when: Literal["ended", "reviewed"] = "ended"
    """Nothing is sent of an exam before this."""
    workspaces: Annotated[list[str], BeforeValidator(_as_list)] | None = None
    """The default is all."""

    @model_validator(mode="before")
    @classmethod
    def _named_by_its_kind(cls, fields: Any) -> Any:
        return {"name": fields.get("kind")} | fields if isinstance(fields, dict) else fields

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("give a URL such as https://HOST:PORT/PATH")
        return url

    @field_validator("authorization")
    @classmethod
    def _fits_a_header(cls, value: SecretStr | None) -> SecretStr | None:
        text = value.get_secret_value().strip() if value else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("give the header's value in ASCII, on one line")
        return SecretStr(text) if text else None

    @model_validator(mode="after")
    def _signs_if_webhook(self) -> Self:
        if (self.kind == "webhook") != bool(self.secret):
            raise ValueError("a webhook needs a `secret`, and no other kind takes one")
        if self.secret:
            from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

            try:
                Webhook(self.secret.get_secret_value())
            except (ValueError, EmptyWebhookSecretError):
                raise ValueError("give the `secret` as whsec_ and random bytes in base64") from None
        return self

    def serves(self, workspace: str) -> bool:
        return self.workspaces is None or workspace in self.workspaces


class HospitalSettings(SettingsGroup):
    pacs_rules: Annotated[tuple[Rule, ...], NoDecode, BeforeValidator(_from_json)] = ()
    pacs_quiet_s: NonNegativeFloat = 30
    destinations: Annotated[tuple[Destination, ...], NoDecode, BeforeValidator(_from_json)] = ()
    delivery_timeout_s: PositiveFloat = 30
    delivery_retry_for_s: NonNegativeFloat = 3 * 24 * 3600

    @field_validator("destinations")
    @classmethod
    def _few_and_distinct(cls, destinations: tuple[Destination, ...]) -> tuple[Destination, ...]:
        if len({one.name for one in destinations}) < len(destinations):
            raise ValueError("give each destination a `name` of its own")
        if len(destinations) > _MAX_DESTINATIONS:
            raise ValueError(f"the limit is {_MAX_DESTINATIONS} destinations")
        return destinations
