"""Changes values in a YAML file with ruamel.yaml, keeping its comments, quotes and indentation."""

import io
import json
import re
import textwrap
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, SingleQuotedScalarString
from ruamel.yaml.tokens import CommentToken

from evallib.improve.editing.formats import EditableFile, UnsafeEdit
from evallib.suite import safe_yaml
from evallib.suite.documents import Address, Document
from evallib.suite.text import clip


class Comment(NamedTuple):
    text: str
    is_whole_line: bool


class _ScalarsAsTyped(VersionedResolver):
    """Reads every scalar as text, so that `True`, `~` and `1.10` are written back as they were."""

    @property
    def versioned_resolver(self) -> Any:
        return {"": [("tag:yaml.org,2002:null", re.compile("^$"))]}


class YamlFile(EditableFile):
    """Each change is also made in ruamel.yaml's tree, which holds the comments and the quotes."""

    def __init__(self, document: Document, content: str) -> None:
        super().__init__(document, content)
        preamble = re.match(r"(?:[ \t]*(?:[#%].*)?\n)*---[ \t]*(?:#.*)?\n", self.text)
        self.preamble = preamble[0] if preamble else ""
        self.removed_comments = Counter[Comment]()
        self.yaml = YAML()
        self.yaml.Resolver = _ScalarsAsTyped
        self.yaml.preserve_quotes = True
        self.yaml.width = 10**9
        keys, dash = _indents(self.text)
        self.yaml.indent(mapping=keys, sequence=dash + 2, offset=dash)
        # ruamel.yaml indents the outermost list like any other, so it must get that list indented.
        self.margin = " " * dash if isinstance(self.data, list) else ""
        body = textwrap.indent(self.text.removeprefix(self.preamble), self.margin, str.isascii)
        try:
            self.tree = self.yaml.load(body)
        except YAMLError:  # such as several documents
            self.tree = None

    def put(self, address: Address, value: Any) -> None:
        super().put(address, value)
        parent, key = self._node(address[:-1]), address[-1]
        if key in _keys(parent):
            parent[key] = _as_node(value, like=self._node(address))
        else:
            below = _take_lines_below(parent)
            parent[key] = _as_node(value)
            _put_lines_below(parent, below)

    def append(self, address: Address, value: Any) -> None:
        super().append(address, value)
        items = self._node(address)
        if not items and address and not self._node(address[:-1]).fa.flow_style():
            items.fa.set_block_style()
        below = _take_lines_below(items)
        items.append(_as_node(value, like=items[-1] if items else None))
        _put_lines_below(items, below)

    def copy(self, address: Address, to_list: Address) -> None:
        """The copy has the item's quotes, and the comments on its lines."""
        super().copy(address, to_list)
        source, target = self._node(address[:-1]), self._node(to_list)
        if not target.fa.flow_style():
            below = _take_lines_below(target)
            target[-1] = deepcopy(source[address[-1]])
            target.ca.items[len(target) - 1] = deepcopy(
                source.ca.items.get(address[-1], [None] * 4)
            )
            _take_lines_below(target)
            _put_lines_below(target, below)

    def remove(self, address: Address) -> None:
        """The comments at the ends of an entry's lines go with it. Those below it stay."""
        super().remove(address)
        self._node(address)  # refuses an entry that is shared
        parent, key = self._node(address[:-1]), address[-1]
        if parent.fa.flow_style():  # between brackets, a comment may be about either neighbour
            del parent[key]
            return
        before = _comments(self._dump(parent))
        below, position = _take_lines_below(parent, key), _keys(parent).index(key)
        del parent[key]
        if position:
            _put_lines_below(parent, below, _keys(parent)[position - 1])
        elif parent and below:
            tokens = parent.ca.items.setdefault(_keys(parent)[0], [None] * 4)
            tokens[1] = [CommentToken(below, CommentMark(0)), *(tokens[1] or [])]
        gone = before - _comments(self._dump(parent))
        self.removed_comments.update(one for one in gone.elements() if not one.is_whole_line)

    def written(self) -> str:
        body = re.sub(f"(?m)^{self.margin}", "", self._dump(self._node(())))
        text = self.preamble + body
        try:
            is_same = safe_yaml.parse(text) == self.data
        except safe_yaml.YamlError:
            is_same = False
        if not is_same:
            raise UnsafeEdit(self.path)
        if lost := _comments(self.text) - _comments(text) - self.removed_comments:
            raise UnsafeEdit(self.path, f"would lose the comment {clip(min(lost).text, 50)!r}")
        return text.replace("\n", self.line_end)

    def _node(self, address: Address) -> Any:
        """What has an anchor may stand in several places, so it is not changed."""
        node = self.tree
        if node is None:
            raise UnsafeEdit(self.path, "is not one plain YAML document")
        for step in address:
            if isinstance(node, dict) and step not in node:  # it comes from a merge key
                raise UnsafeEdit(self.path, "shares this value through an anchor")
            node = node[step]
            if getattr(getattr(node, "anchor", None), "value", None):
                raise UnsafeEdit(self.path, "shares this value through an anchor")
        return node

    def _dump(self, node: Any) -> str:
        text = io.StringIO()
        self.yaml.dump(node, text)
        return text.getvalue()


def _skeleton(text: str) -> str:
    """The text with an x in place of each scalar, so that only syntax and comments are left."""
    pieces, position = [], 0
    for event in safe_yaml.events(text):
        start, end = event.start_mark.index, event.end_mark.index
        if hasattr(event, "value") and (typed := text[start:end].rstrip()):
            pieces += [text[position:start], "x", safe_yaml.header_comment(typed)]
            position = start + len(typed)
    return "".join(pieces) + text[position:]


def _comments(text: str) -> Counter[Comment]:
    found = re.findall(r"(?m)^([^#\n]*)(#.*)", _skeleton(text))
    return Counter(Comment(comment.strip(), not before.strip()) for before, comment in found)


def _indents(text: str) -> tuple[int, int]:
    """How far the text indents a key, and a list's dash, from the key above."""
    bare = re.sub(r"\s*\n", "\n", re.sub("#.*", "", _skeleton(text)))
    pairs = re.findall(r"(?m)^([ -]*)x:\n(?=( *)(x|-))", bare)
    steps = [(len(below) - len(above), start) for above, below, start in pairs]
    keys = next((step for step, start in steps if start == "x" and step > 0), 2)
    dash = next((step for step, start in steps if start == "-" and step >= 0), 2)
    return keys, dash


def _as_node(value: Any, like: Any = None) -> Any:
    """A value for ruamel.yaml's tree, with the quotes and brackets that `like` has."""
    if isinstance(value, list):
        return CommentedSeq(map(_as_node, value))
    if isinstance(value, dict):
        model = like if isinstance(like, CommentedMap) else CommentedMap()
        node = CommentedMap((key, _as_node(one, model.get(key))) for key, one in value.items())
        if model.fa.flow_style():
            node.fa.set_flow_style()
        return node
    if not isinstance(value, str):
        return json.dumps(value)
    if isinstance(like, SingleQuotedScalarString) and "\n" not in value:
        return SingleQuotedScalarString(value)
    with suppress(safe_yaml.YamlError):
        if not isinstance(like, DoubleQuotedScalarString) and safe_yaml.parse(value) == value:
            return value
    return DoubleQuotedScalarString(value)


def _keys(node: Any) -> list[Any]:
    return list(node if isinstance(node, dict) else range(len(node)))


def _comment_after(node: Any, key: Any = None) -> Any:
    """The token in which ruamel.yaml keeps the end of an entry's last line, and the lines below.

    It belongs to the innermost value that ends there. With no key, the last entry is meant.
    """
    key = _keys(node)[-1] if key is None else key
    child: Any = node[key]
    if child and isinstance(child, CommentedMap | CommentedSeq) and not child.fa.flow_style():
        return _comment_after(child)
    tokens = node.ca.items.setdefault(key, [None] * 4)
    position = 2 if isinstance(node, dict) else 0
    tokens[position] = tokens[position] or CommentToken("\n", CommentMark(0))
    return tokens[position]


def _take_lines_below(node: Any, key: Any = None) -> str:
    """Detach the comments and blank lines below an entry, as they are about what follows."""
    if not node or node.fa.flow_style():
        return ""
    token = _comment_after(node, key)
    own_line, _, below = token.value.partition("\n")
    token.value = f"{own_line}\n"
    return str(below)


def _put_lines_below(node: Any, lines: str, key: Any = None) -> None:
    if lines:
        _comment_after(node, key).value += lines
