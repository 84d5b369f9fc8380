"""Settings are frozen dataclasses whose fields carry their help, so that each option is declared once."""

import dataclasses
from typing import Any


def setting[T](default: T, help: str, *, minimum: float | None = None, maximum: float | None = None) -> T:
    """Declare a dataclass field that `cli.options.settings_options` turns into `--field-name`.

    The field's type may be int, float, bool, str or a Literal of strings. `minimum` and `maximum` are inclusive.
    """
    metadata: dict[str, Any] = {"help": help, "minimum": minimum, "maximum": maximum}
    return dataclasses.field(default=default, metadata=metadata)


def list_setting_fields(settings: Any) -> list[dataclasses.Field]:
    """Return the fields declared with `setting` in the dataclass, or instance, `settings`."""
    return [field for field in dataclasses.fields(settings) if "help" in field.metadata]


def get_setting_values(settings: Any) -> dict[str, Any]:
    """Return the value of each field declared with `setting` in the dataclass instance `settings`."""
    return {field.name: getattr(settings, field.name) for field in list_setting_fields(settings)}


def format_options(settings: Any) -> str:
    """Return the non-empty values of `settings` as command-line options."""
    return " ".join(
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in get_setting_values(settings).items()
        if value != ""
    )
