"""The container of model files: a zip archive of one JSON description and plain arrays. Loading runs no stored code.

Type annotations decide which class each value becomes. The file itself can name only installed plug-ins.
"""

import dataclasses
import hashlib
import json
import types
import typing
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from speechread.errors import InputError
from speechread.io.files import write_atomically
from speechread.io.validation import MAX_STORED_MAGNITUDE, require_valid
from speechread.plugins import Plugin, find_plugin, get_registration

MODEL_FORMAT = "speechread"
MODEL_FORMAT_VERSION = 3
MAX_MODEL_BYTES = 4 << 30
_DESCRIPTION_FILE = "model.json"
_STORED_NAMES: dict[type, tuple[str, dict[str, str]]] = {}
_get_type_hints: Any = cache(typing.get_type_hints)


def stored_as[T](class_name: str | None = None, /, **field_names: str) -> Callable[[type[T]], type[T]]:
    """Class decorator that keeps a stored name when the code's name differs. Stored names are part of the format.

    Args:
        class_name: The name of the class in a file, if it is not the name in the code.
        field_names: For each renamed field, `name_in_code="name_in_file"`. Subclasses inherit these.
    """

    def register_class(cls: type[T]) -> type[T]:
        _STORED_NAMES[cls] = class_name or cls.__name__, field_names
        return cls

    return register_class


def _get_stored_class_name(cls: type) -> str:
    return _STORED_NAMES[cls][0] if cls in _STORED_NAMES else cls.__name__


def _get_stored_field_names(cls: type) -> dict[str, str]:
    return next((_STORED_NAMES[base][1] for base in cls.__mro__ if base in _STORED_NAMES), {})


def list_stored_fields(value: Any) -> list[str]:
    """Return the names of the fields to store of a dataclass instance or named tuple.

    The fields that its class names in `OPTIONAL_FIELDS` are omitted at their defaults, so that a file which does not
    use them is the same in every release that writes this format version.
    """
    if not dataclasses.is_dataclass(value):
        return list(value._fields)
    optional_names = getattr(value, "OPTIONAL_FIELDS", ())
    return [
        field.name
        for field in dataclasses.fields(value)
        if field.name not in optional_names or getattr(value, field.name) != field.default
    ]


def write_model(path: Path, value: Any) -> None:
    """Store `value` deterministically: nested dataclasses, named tuples, arrays, JSON values and `to_json` objects."""
    arrays: list[np.ndarray] = []
    description = {"format": MODEL_FORMAT, "version": MODEL_FORMAT_VERSION, "content": _serialize_value(value, arrays)}
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION_FILE), json.dumps(description, ensure_ascii=False))
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array, order="C"), allow_pickle=False)


def read_archive(path: Path, *expected_classes: type, migrate: Callable[[Any, int], Any] | None = None) -> Any:
    """Return the validated value that `write_model` stored in `path`, an instance of one of `expected_classes`.

    `migrate` converts the description in a file, given its earlier format version, to the current version.
    """
    with wrap_read_errors(path), zipfile.ZipFile(path) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_MODEL_BYTES:
            raise InputError(f"{size:,} bytes are past the limit of {MAX_MODEL_BYTES >> 30} GB for a model")
        description = json.loads(archive.read(_DESCRIPTION_FILE))
        version = description["version"]
        if description["format"] != MODEL_FORMAT or version not in range(1, MODEL_FORMAT_VERSION + 1):
            raise InputError(
                f"its format is {description['format']} version {version}, "
                f"and this release reads up to version {MODEL_FORMAT_VERSION}; upgrade"
            )
        content = _load_arrays(description["content"], archive)
        if migrate and version < MODEL_FORMAT_VERSION:
            content = migrate(content, version)
        for cls in expected_classes:
            if content.get("class") == _get_stored_class_name(cls) or ("plugin" in content and issubclass(cls, Plugin)):
                return deserialize_value(content, cls)
        expected_names = " or ".join(map(_get_stored_class_name, expected_classes))
        raise InputError(f"holds a {content.get('class', 'plug-in')}, where a {expected_names} is needed")


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any error from reading or validating a stored value to an InputError that names `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, MemoryError, ValueError) as error:
        raise InputError(f"{path}: damaged, or not a speechread model ({error})") from None
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path}: damaged, or not a speechread model ({error!r})") from None


def compute_fingerprint(value: Any) -> str:
    """Return a hash of `value` as it would be stored. Dataclasses that hold arrays cannot be compared with ==."""
    arrays: list[np.ndarray] = []
    description = json.dumps([_serialize_value(value, arrays), [array.shape for array in arrays]])
    return hashlib.sha256(b"".join([description.encode(), *(array.tobytes() for array in arrays)])).hexdigest()


def _serialize_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return the JSON description of `value`. Its arrays are appended to `arrays` and described by index."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, dict):
        return {"fields": {key: _serialize_value(item, arrays) for key, item in value.items()}}
    if hasattr(value, "to_json"):
        return {"class": _get_stored_class_name(type(value)), "json": value.to_json()}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        names = list_stored_fields(value)
        stored_names = _get_stored_field_names(type(value))
        fields = {stored_names.get(name, name): _serialize_value(getattr(value, name), arrays) for name in names}
        if isinstance(value, Plugin):
            name, package = get_registration(type(value))
            return {"plugin": name, "package": package, "fields": fields}
        return {"class": _get_stored_class_name(type(value)), "fields": fields}
    if isinstance(value, tuple | list):
        return [_serialize_value(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _load_arrays(node: Any, archive: zipfile.ZipFile) -> Any:
    """Return the description `node` with each array index replaced by the array."""
    if isinstance(node, list):
        return [_load_arrays(item, archive) for item in node]
    if isinstance(node, dict) and "array" in node:
        with archive.open(f"{node['array']}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    if isinstance(node, dict) and "fields" in node:
        return {**node, "fields": {name: _load_arrays(child, archive) for name, child in node["fields"].items()}}
    return node


def deserialize_value(node: Any, annotation: Any, name: str = "content") -> Any:
    """Build a value of type `annotation` from the description `node`, whose arrays are loaded. Errors cite `name`."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):  # of one type and None
        return None if node is None and types.NoneType in arguments else deserialize_value(node, arguments[0], name)
    if origin in (tuple, list):
        _require_type(node, list, name)
        item_types = arguments[:1] * len(node) if origin is list or arguments[-1] is ... else arguments
        require_valid(len(node) == len(item_types), f"{name} has {len(node)} items; expected {len(item_types)}")
        return origin(deserialize_value(item, cls, name) for item, cls in zip(node, item_types, strict=True))
    if origin is typing.Literal:
        _require_type(node, str, name)
        require_valid(node in arguments, f"{name} is {node!r}; expected one of {arguments}")
    elif np.ndarray in (annotation, origin):
        _require_type(node, np.ndarray, name)
        is_numeric = node.dtype.kind in "biuf" and node.dtype.isnative
        require_valid(is_numeric, f"{name} has dtype {node.dtype}; expected real numbers in native byte order")
        for extreme in (node.min(), node.max()) if node.size else ():
            _require_magnitude(float(extreme), name)
    elif origin:  # a dict
        key_type, value_type = arguments
        items = node["fields"].items()
        return {
            deserialize_value(key, key_type, name): deserialize_value(item, value_type, name) for key, item in items
        }
    elif annotation in (bool, int, float, str):
        _require_type(node, int if annotation is float and isinstance(node, int) else annotation, name)
        if annotation is not str:
            _require_magnitude(node, name)
    else:
        return _deserialize_instance(node, annotation)
    return node


def _require_type(node: Any, cls: type, name: str) -> None:
    require_valid(isinstance(node, cls), f"{name} has type {type(node).__name__}; expected {cls.__name__}")


def _require_magnitude(value: float, name: str) -> None:
    require_valid(abs(value) < MAX_STORED_MAGNITUDE, f"{name} holds {value}; the limit is {MAX_STORED_MAGNITUDE:g}")


def _deserialize_instance(node: Any, cls: Any) -> Any:
    if hasattr(cls, "from_json"):
        return cls.from_json(node["json"])
    if issubclass(cls, Plugin):
        cls = find_plugin(cls, node["plugin"], node["package"])
    code_names = {stored_name: name for name, stored_name in _get_stored_field_names(cls).items()}
    values = {}
    for stored_name, child in node["fields"].items():
        name = code_names.get(stored_name, stored_name)
        values[name] = deserialize_value(child, _get_type_hints(cls)[name], f"{cls.__name__}.{name}")
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if (value := values.get(field.name)) is None:
            continue
        if (minimum := field.metadata.get("minimum")) is not None:
            require_valid(value >= minimum, f"{field.name} must be >= {minimum}, got {value}")
        if (maximum := field.metadata.get("maximum")) is not None:
            require_valid(value <= maximum, f"{field.name} must be <= {maximum}, got {value}")
    instance = cls(**values)
    if hasattr(instance, "validate"):
        instance.validate()
    return instance
