"""Reads a Seatbelt profile and says what it allows, as far as evallib uses that language.

This is our reading of the language, and no Mac. It raises on any form that it does not know.
"""

import re
from pathlib import PurePosixPath

TOKEN = re.compile(r';[^\n]*|#"[^"]*"|"(?:\\.|[^"\\])*"|[()]|[^\s()";]+', re.DOTALL)
NOT_UNDER_DEFAULT = ("process-info", "system-fcntl")  # as others have measured on macOS
EQUAL = """target global-name sysctl-name vnode-type extension socket-domain socket-protocol
ipc-posix-name fcntl-command"""
PREFIXED = ("sysctl-name-prefix", "ipc-posix-name-prefix", "xpc-service-name-prefix")


def parsed(text):
    stack = [[]]
    for token in TOKEN.findall(text):
        if token == "(":
            stack.append([])
        elif token == ")":
            closed = stack.pop()
            stack[-1].append(closed)
        elif token.startswith('#"'):
            stack[-1].append(token[2:-1])
        elif token.startswith('"'):
            stack[-1].append(re.sub(r"\\(.)", r"\1", token[1:-1]))
        elif not token.startswith(";"):
            stack[-1].append(token)
    (forms,) = stack
    return forms


def matches(condition, facts):
    kind, *values = condition
    path = facts.get("path", "")
    if kind == "require-all":
        return all([matches(one, facts) for one in values])
    if kind in ("subpath", "literal"):
        (place,) = values
        assert re.fullmatch(r"/|(/[^/]+)+", place), place
        return path == place or (kind == "subpath" and PurePosixPath(path).is_relative_to(place))
    if kind == "regex":
        return bool(re.search(values[0], path))
    if kind in ("local", "remote"):
        assert values == ["ip", "*:*"]
        return kind in facts
    if kind in PREFIXED:
        name = facts.get(kind.removesuffix("-prefix"))
        return name is not None and name.startswith(values[0])
    assert kind in EQUAL.split(), kind
    return facts.get(kind) in values


class Profile:
    def __init__(self, text):
        version, *self.rules = parsed(text)
        assert version == ["version", "1"]
        assert {rule[0] for rule in self.rules} == {"allow", "deny"}

    def allows(self, operation, path="", **facts):
        """The last rule that matches decides. One that names the very operation must agree."""
        facts = {name.replace("_", "-"): value for name, value in facts.items()}
        facts["path"] = str(path)
        by_order, by_name = operation.startswith(NOT_UNDER_DEFAULT), None
        for verdict, *parts in self.rules:
            names = [part for part in parts if isinstance(part, str)]
            met = [matches(part, facts) for part in parts if isinstance(part, list)]
            if met and not any(met):
                continue
            if operation in names:
                by_name = verdict == "allow"
            if operation in names or any(_covers(name, operation) for name in names):
                by_order = verdict == "allow"
        assert by_name in (None, by_order), f"{operation} depends on which kind of rule comes first"
        return by_order


def _covers(name, operation):
    if name == "default":
        return not operation.startswith(NOT_UNDER_DEFAULT)
    return name.endswith("*") and operation.startswith(name[:-1])
