"""PySide6 objects behind PythonQt's rules: properties are attributes, and only the names in api.json exist."""

import enum
import inspect
import json
import traceback
from functools import cache, partial
from pathlib import Path

import numpy as np
from PySide6 import QtCore

API = json.loads(Path(__file__).with_name("api.json").read_text(encoding="utf-8"))
failures = []
proxy_classes = {}


class EnumValue(int):
    """An int, as in PythonQt, that remembers the enum which PySide6 insists on."""

    def __new__(cls, native):
        value = super().__new__(cls, native.value)
        value.native = native
        return value

    def __or__(self, other):
        return EnumValue(self.native | other.native)


class Enums:
    """A namespace of enum values, such as `qt.Qt`."""

    def __init__(self, native):
        self._native = native

    def __getattr__(self, name):
        value = getattr(self._native, name)
        return Enums(value) if isinstance(value, type) else wrap(value)


@cache
def members(class_name, kind):
    """The members of one kind that a class has or inherits; properties map to their type."""
    entry = API["classes"][class_name]
    own = entry.get(kind, {})
    inherited = {name: value for base in entry.get("bases", []) for name, value in members(base, kind).items()}
    return inherited | (own if isinstance(own, dict) else dict.fromkeys(own))


def wrap(value):
    if isinstance(value, enum.Enum):
        return EnumValue(value)
    if isinstance(value, list | tuple):
        return tuple(map(wrap, value))
    if isinstance(value, dict):
        return {key: wrap(item) for key, item in value.items()}
    for base in type(value).__mro__:
        if base.__name__ in API["classes"]:
            proxy = object.__new__(proxy_class(base))
            vars(proxy)["_native"] = value
            return proxy
    return value


def unwrap(value):
    if isinstance(value, Proxy):
        return value._native
    if isinstance(value, EnumValue):
        return value.native
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    return value.item() if isinstance(value, np.integer | np.bool_) else value


def proxy_class(native):
    if native.__name__ not in proxy_classes:
        proxy_classes[native.__name__] = ProxyClass(native.__name__, (Proxy,), {"_native_class": native})
    return proxy_classes[native.__name__]


def _call(function, *args, **keywords):
    if keywords:
        raise ValueError("PythonQt takes no keyword arguments")
    return wrap(function(*map(unwrap, args)))


def _converted(value, qt_type):
    if qt_type == "int" and isinstance(value, str):
        raise AttributeError(f"an int property cannot be {value!r}")
    return {"bool": bool, "QString": str, "int": int, "double": float}.get(qt_type, unwrap)(value)


def _run_slot(slot, args):
    """Pass as many arguments as the slot can take."""
    parameters = inspect.signature(slot).parameters.values()
    if not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        args = args[: sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in parameters)]
    try:
        slot(*map(wrap, args))
    except Exception:
        failures.append(traceback.format_exc())


class Signal:
    def __init__(self, owner, signature):
        self.connect = partial(owner.connect, signature)
        self.disconnect = partial(owner.disconnect, signature)


class ProxyClass(type):
    def __getattr__(cls, name):
        native = cls._native_class
        if name == "singleShot":
            return lambda milliseconds, slot: QtCore.QTimer.singleShot(milliseconds, lambda: _run_slot(slot, ()))
        if name in members(cls.__name__, "enums"):
            return wrap(getattr(native, name))
        if name in members(cls.__name__, "methods"):
            return partial(_call, getattr(native, name))
        if isinstance(vars(native).get(name), enum.EnumType):
            return Enums(getattr(native, name))
        raise AttributeError(f"{cls.__name__} has no attribute named {name!r} in PythonQt")


class Proxy(metaclass=ProxyClass):
    _native_class = None

    def __init__(self, *args, **keywords):
        if keywords:
            raise ValueError("PythonQt takes no keyword arguments")
        vars(self)["_native"] = self._native_class(*map(unwrap, args))

    def __eq__(self, other):
        return isinstance(other, Proxy) and self._native is other._native

    def __hash__(self):
        return id(self._native)

    def _members(self, kind):
        return members(type(self).__name__, kind)

    def __getattr__(self, name):
        native, name = self._native, "exec" if name == "exec_" else name
        if name in self._members("writable") or name in self._members("readOnly"):
            return wrap(native.property(name))
        if name in self._members("methods"):
            return partial(self._call_method, name)
        overloads = [signature for signature in self._members("signals") if signature.startswith(f"{name}(")]
        if overloads:
            return Signal(self, overloads[0])
        if isinstance(native, QtCore.QObject):
            if name == "name":
                return native.objectName()
            if name.encode() in map(bytes, native.dynamicPropertyNames()):
                return wrap(native.property(name))
        return getattr(type(self), name)

    def __setattr__(self, name, value):
        name = "objectName" if name == "name" else name
        if name not in self._members("writable"):
            raise AttributeError(f"{type(self).__name__} has no writable property {name!r} in PythonQt")
        if not self._native.setProperty(name, _converted(value, self._members("writable")[name])):
            raise NotImplementedError(f"The stand-in for {type(self).__name__} cannot set {name} to {value!r}")

    def _call_method(self, name, *args, **keywords):
        qt_type = self._members("writable").get(name[3:4].lower() + name[4:]) if name.startswith("set") else None
        if qt_type and len(args) == 1:
            if qt_type == "int" and isinstance(args[0], np.float32):
                raise ValueError(f"{name} takes an int")
            args = (_converted(args[0], qt_type),)
        return _call(getattr(self._native, name), *args, **keywords)

    def className(self):
        return type(self).__name__

    def connect(self, signature, slot):
        if signature not in self._members("signals"):
            failures.append(f"{type(self).__name__} has no signal {signature}")
            return False
        name, arguments = signature.rstrip(")").split("(")
        # PySide6 chooses a signal's overload by counting the receiver's parameters.
        receivers = (
            lambda: _run_slot(slot, ()),
            lambda a: _run_slot(slot, (a,)),
            lambda a, b: _run_slot(slot, (a, b)),
        )
        connection = getattr(self._native, name).connect(receivers[len(arguments.split(",")) if arguments else 0])
        vars(self._native).setdefault("_connections", []).append((signature, slot, connection))
        return True

    def disconnect(self, signature, slot):
        connections = vars(self._native).get("_connections", [])
        for index, (*connected, connection) in enumerate(connections):
            if connected == [signature, slot]:
                del connections[index]
                return QtCore.QObject.disconnect(connection)
        return False
