"""Designs and other settings that people write in YAML or JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from alphaledger.errors import Invalid
from alphaledger.schemas.base import explain

Model = TypeVar("Model", bound=BaseModel)
Fields = Mapping[str, Any] | str | Path
"""Fields as a mapping, or the path of a YAML or JSON file that holds them."""

# This field takes any JSON, so it can't decide its own types. An app would take the text "false" for true.
_JSON_FIELD = ["assignment", "values"]
_JSON_SCALARS = {
    "bool": "(?i:true|false)",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
}


class _Loader(yaml.SafeLoader):
    """A loader that leaves every scalar but null as text, so that each field decides its own type.

    YAML's own guesses make `off` false, `007` seven and `1.10` 1.1, and leave `1e-3` as text.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _refuse_duplicates(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"(~|null|Null|NULL|)$"), [*"~nN", ""])
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"<<$"), ["<"])


def _load(text: str, field: str = "") -> Any:
    """Read YAML that is a whole document, or the value of a field such as "assignment.values"."""
    loader, path = _Loader(text), field.split(".") if field else []
    if (root := loader.get_single_node()) is None:
        return None
    nodes = [root] if path == _JSON_FIELD[: len(path)] else []
    for name in _JSON_FIELD[len(path) :]:
        mappings = (node for node in nodes if isinstance(node, yaml.MappingNode))
        nodes = [value for node in mappings for key, value in node.value if key.value == name]
    for node in nodes:
        _type_as_json(node)
    return loader.construct_document(root)


def _type_as_json(node: yaml.Node) -> None:
    """Make booleans and numbers of the unquoted values that JSON would read as such."""
    if not isinstance(node, yaml.ScalarNode):
        for each in node.value:
            _type_as_json(each[1] if isinstance(node, yaml.MappingNode) else each)
    elif kinds := [kind for kind, pattern in _JSON_SCALARS.items() if re.fullmatch(pattern, node.value)]:
        node.tag = node.tag if node.style else f"tag:yaml.org,2002:{kinds[0]}"


def _refuse_duplicates(keys: Iterable[str]) -> None:
    for key, times in Counter(keys).items():
        if times > 1:
            raise ValueError(f'"{key}" is given {times} times')


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _refuse_duplicates(key for key, _ in pairs)
    return dict(pairs)


def read_document(path: str | Path) -> dict[str, Any]:
    """Return the fields in a file. Pass them through `validated`: in YAML, numbers are still text."""
    try:
        text = Path(path).read_text("utf-8-sig")
        if Path(path).suffix.lower() == ".json":
            fields = json.loads(text, object_pairs_hook=_object)
        else:
            fields = _load(text)
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Invalid(f"{path}{line}: {error.problem}") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise Invalid(f"{path}: {' '.join(str(error).split())}") from None
    if not isinstance(fields, dict):
        raise Invalid(f"{path} must hold fields, like `id: checkout`")
    return fields


def read_value(text: str, field: str = "") -> Any:
    """Read what was typed for one field: null, a list or mapping in YAML's brackets, or else plain text."""
    if not text.lstrip().startswith(("[", "{")):
        return None if text in ("", "null") else text
    try:
        return _load(text, field)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise Invalid(f"{text}: {getattr(error, 'problem', error)}") from None


def validated(model: type[Model], source: BaseModel | Fields, **changes: Any) -> Model:
    """Build a model from its fields or their file, with those `changes` that are not None."""
    file = ""
    if isinstance(source, BaseModel):
        source = source.model_dump(exclude_unset=True)
    elif isinstance(source, str | Path):
        file, source = str(source), read_document(source)
    try:
        result = model.model_validate({**source, **{k: v for k, v in changes.items() if v is not None}})
    except ValidationError as error:
        raise explain(error.errors()).within(file) from None
    for name, value in source.items():
        if type(getattr(result, name, None)) is int and re.fullmatch(r"\d+\.000", str(value)):
            raise Invalid(f"{value} is ambiguous; write it with no point", field=name).within(file)
    return result


def body_of(model: type[BaseModel], source: BaseModel | Fields, **changes: Any) -> dict[str, Any]:
    """Return the JSON body of a request, with only the fields that were given."""
    return validated(model, source, **changes).model_dump(mode="json", exclude_unset=True)
