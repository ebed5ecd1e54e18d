"""Damages a seed in repeatable ways: in its bytes, in its tokens, or below its encoding."""

import contextlib
import copy
import math
import random
import re
import struct
from functools import partial

from flatbuffers.builder import OffsetArithmeticError
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from tests.support.seeds import SEEDS

_INTEGERS = [-2, -1, 0, 1, 2, 3, 7, 255, 10**6, 2**31 - 1, -(2**31), 2**62, 2**63 - 1, -(2**63)]
_NUMBERS = [*_INTEGERS, 2**64, 10**400, 0.5, 1e300, math.inf, math.nan]
_TEXTS = ["", " ", "/", "a//b", "..", ":", "x:9", "x:-1", "^", "²", "模", "\0", "a\nb", "9" * 5000]
_TEXTS += ["\x1b]0;title\x07\x9b2J"]
_VALUES = [None, True, -1, 0.5, "x", "\ud800", [], [[]], [None], {}, {"a": 1}]
_WORD = re.compile(rb"[A-Za-z_]+")
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[\w.+-]+|\s+|.', re.DOTALL)
_UNWRITABLE = (
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    OverflowError,
    struct.error,
    OffsetArithmeticError,
)


def mutant(name, number):
    """Return a damaged copy of a seed's file. The same name and number give the same bytes."""
    seed, chance = SEEDS[name], random.Random(f"{name} {number}")
    if number % 4 == 0:
        return _damage_bytes(seed.data, chance)
    if number % 4 == 1 and seed.is_text:
        return _damage_tokens(seed.data, chance)
    while True:
        content = copy.deepcopy(seed.content)
        with contextlib.suppress(*_UNWRITABLE):  # Try again, if the encoding cannot say it.
            for _ in range(chance.choice([1, 1, 2, 4])):
                _damage_structure(content, chance)
            return seed.encode(content)


def _damage_bytes(original, chance):
    data = bytearray(original)
    for _ in range(chance.randint(1, 3)):
        at, length = chance.randrange(len(data) + 1), chance.choice([1, 2, 4, 8, 40])
        match chance.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[at : at + length]
            case 3:
                data[at : at + length] = chance.choice([b"\0", b"\x7f", b"\xff"]) * length
            case 4 if words := _WORD.findall(data):  # Everywhere, so that edges still meet.
                word = chance.choice(words)
                data = data.replace(word, bytes([chance.choice(b"\x1b\xff/:.0")]) + word[1:])
            case _:
                data[at : at + 1] = [chance.choice(chance.choice([range(256), original or b"0"]))]
    return bytes(data)


def _damage_tokens(data, chance):
    tokens = _TOKEN.findall(data)
    places = [index for index, token in enumerate(tokens) if not token.isspace()]
    at, other = chance.choice(places), tokens[chance.choice(places)]
    odd = [str(chance.choice(_NUMBERS)).encode(), f'"{chance.choice(_TEXTS)}"'.encode()]
    tokens[at] = chance.choice([b"", other, tokens[at] * 2, tokens[at] * 3000, *odd])
    return b"".join(tokens)


def _damage_structure(content, chance):
    """Change one place. A new value is extreme, or is one that the model has elsewhere."""
    places, found = [], []
    _visit(content, places, found)
    chance.choice(places)(chance, found)


def _visit(item, places, found):
    """Collect a way to change each place in a structure, and all of its values."""
    found.append(item)
    if isinstance(item, Message):
        places.append(partial(_set_field, item, None))
        for field, value in item.ListFields():
            if _is_repeated(field) or field.message_type:
                places.append(lambda *_, name=field.name: item.ClearField(name))
            else:
                places.append(partial(_set_field, item, field))
            _visit(value, places, found)
    elif hasattr(item, "keys"):
        for key in sorted(item, key=str):
            places.append(partial(_change_entry, item, key))
            _visit(item[key], places, found)
    elif hasattr(item, "append"):
        for index, each in enumerate(item):
            places.append(partial(_change_element, item, index))
            _visit(each, places, found)


def _another(value, chance, found):
    if chance.random() < 0.5:
        return copy.deepcopy(chance.choice([each for each in found if type(each) is type(value)]))
    match value:
        case _ if chance.random() < 0.2:
            return copy.deepcopy(chance.choice(_VALUES))
        case bool():
            return not value
        case int() | float():
            return chance.choice(_NUMBERS)
        case str():
            return chance.choice([*_TEXTS, value + chance.choice(_TEXTS)])
        case bytes():
            return _damage_bytes(value, chance)
    return type(value)()


def _set_field(message, field, chance, found):
    """Set a field or, given none, any field that the schema has."""
    field = field or chance.choice(list(message.DESCRIPTOR.fields))
    value = getattr(message, field.name)
    if field.message_type:
        value.add() if _is_repeated(field) else value.SetInParent()
    elif _is_repeated(field):
        blank = {FieldDescriptor.TYPE_STRING: "", FieldDescriptor.TYPE_BYTES: b""}
        value.append(_another(blank.get(field.type, 0), chance, [*found, b""]))
    elif field.enum_type:
        setattr(message, field.name, chance.choice(list(field.enum_type.values)).number)
    else:
        setattr(message, field.name, _another(value, chance, [*found, value]))


def _replace(container, key, chance, found):
    new = _another(container[key], chance, found)
    if isinstance(new, Message) and not isinstance(container, list):
        container[key].CopyFrom(new)
    else:
        container[key] = new


def _change_entry(mapping, key, chance, found):
    if chance.random() < 0.2:
        del mapping[key]
    else:
        _replace(mapping, key, chance, found)


def _change_element(items, index, chance, found):
    match chance.randrange(6):
        case 0:
            del items[index]
        case 1:
            items.insert(index, copy.deepcopy(items[index]))
        case 2:
            items.insert(chance.randrange(len(items)), copy.deepcopy(items.pop(index)))
        case _:
            _replace(items, index, chance, found)


def _is_repeated(field):
    if hasattr(field, "is_repeated"):
        return field.is_repeated
    return field.label == field.LABEL_REPEATED
