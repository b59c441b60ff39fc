"""The API's messages, and plain Python values in them.

The messages are built from `api.binpb` in a pool of their own. So they work with any release of
protobuf, and do not clash with stubs that the application has generated from the same files.
"""

from collections.abc import Mapping, MutableSequence
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message as BaseMessage

Message: TypeAlias = Any
Request: TypeAlias = dict[str, Any]
Value: TypeAlias = str | int | float | bool | bytes
Fields: TypeAlias = Mapping[str, Value]

# A bool is also an int, so it comes first.
_KINDS = {
    bool: "bool_value",
    int: "int_value",
    str: "string_value",
    float: "float_value",
    bytes: "bytes_value",
}
_POOL = descriptor_pool.DescriptorPool()
_DESCRIPTORS = files(__package__).joinpath("api.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS).file:
    _POOL.Add(_file)


@cache
def message(name: str) -> Message:
    """The class of one of the API's messages."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tao.v1.{name}"))


def to_value(value: Value) -> Request:
    for kind, name in _KINDS.items():
        if isinstance(value, kind):
            return {name: value}
    raise TypeError(f"a field holds a str, int, float, bool or bytes, not {type(value).__name__}")


def to_fields(fields: Fields | None) -> Request:
    return {name: to_value(value) for name, value in (fields or {}).items()}


def from_fields(fields: Message) -> dict[str, Any]:
    """Leaves out the fields of a kind that only a later release knows."""
    plain = {}
    for name in fields:
        for _, value in fields[name].ListFields():
            plain[name] = value
    return plain


def to_plain(value: Message) -> Message:
    """Turns messages into dicts, in which an unset message is None.

    protobuf's own `MessageToDict` would turn 64-bit numbers into strings.
    """
    if isinstance(value, MutableSequence):
        return [*map(to_plain, value)]
    if not isinstance(value, BaseMessage):
        return value
    plain = {}
    for field in value.DESCRIPTOR.fields:
        is_unset = field.has_presence and not value.HasField(field.name)
        plain[field.name] = None if is_unset else to_plain(getattr(value, field.name))
    return plain
