"""Changing the values of a YAML or JSON document, and no other character of it.

A YAML writer lays the whole document out anew and loses the comments of whatever it replaces.
So the parser only says where each value stands, and the text is edited there.
"""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, NamedTuple


@dataclass
class _Node:
    """Where a value stands. A mapping's children are its keys and values in turn."""

    kind: str  # Scalar, Alias, Mapping or Sequence
    start: int
    end: int
    anchor: str | None = None
    text: str = ""
    flow: bool = False
    children: list[_Node] = field(default_factory=list)

    def walk(self) -> Iterator[_Node]:
        yield self
        for child in self.children:
            yield from child.walk()


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class _Entry(NamedTuple):
    """A key and its value, or a member of a list. A new one has no node, a removed one no value."""

    start: int = 0
    node: _Node | None = None
    key: str | None = None
    old: Any = None
    new: Any = None
    removed: bool = False

    @property
    def alone(self) -> Any:
        """A collection of this entry only."""
        return [self.new] if self.key is None else {self.key: self.new}


def edit_yaml(text: str, old: Mapping[str, Any], new: Mapping[str, Any], as_json: bool) -> str:
    """`text`, which holds `old`, changed to hold `new`. `as_json` writes new values as JSON."""
    if _equal(old, new):
        return text
    newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    ended = text if not text or text.endswith(("\n", "\r")) else text + newline
    editor, root = _Editor(ended, newline, as_json), _parse(ended)
    if root and old:
        edits = editor.edits(root, old, new)
    else:
        stop = re.search(r"^\.\.\.", ended, re.MULTILINE)
        at = stop.start() if stop else len(ended)
        edits = [_Edit(at, at, editor.block(new, 0))]
        if root and root.start < root.end:
            edits.append(_Edit(root.start, root.end, ""))
    edited = _apply(ended, edits, 0, len(ended))
    return edited if ended == text else edited.removesuffix(newline)


def to_yaml(value: Any, flow: bool = False, list_indent: int = 2) -> str:
    from ruamel.yaml import YAML

    yaml, text = YAML(), io.StringIO()
    yaml.width, yaml.default_flow_style = 2**20, flow
    yaml.representer.ignore_aliases = lambda _: True
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.indent(mapping=2, sequence=list_indent + 2, offset=list_indent)
    yaml.dump(value, text)
    return text.getvalue()


def _parse(text: str) -> _Node | None:
    from ruamel.yaml import YAML

    stack = [_Node("Sequence", 0, 0)]
    for event in YAML(typ="safe", pure=True).parse(text):
        kind = type(event).__name__.removesuffix("Event")
        start, end, siblings = event.start_mark.index, event.end_mark.index, stack[-1].children
        if kind in ("Scalar", "Alias"):
            value = getattr(event, "value", "")
            if start == end and stack[-1].kind == "Mapping" and siblings:
                # The parser places an empty value at the next token, and not after its colon.
                start = end = text.index(":", siblings[-1].end) + 1
            end = start + len(text[start:end].rstrip())
            siblings.append(_Node(kind, start, end, event.anchor, value))
        elif kind in ("MappingStart", "SequenceStart"):
            node = _Node(kind.removesuffix("Start"), start, end, event.anchor)
            node.flow = bool(event.flow_style)
            siblings.append(node)
            stack.append(node)
        elif kind in ("MappingEnd", "SequenceEnd"):
            node = stack.pop()
            node.end = end if node.flow else node.children[-1].end
    return next(iter(stack[0].children), None)


def _apply(text: str, edits: list[_Edit], start: int, end: int) -> str:
    parts = []
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[start : edit.start], edit.text]
        start = edit.end
    return "".join(parts) + text[start:end]


def _equal(old: Any, new: Any) -> bool:
    """Whether two values are the same. 10 is 10.0, but 1 is not true."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return set(old) == set(new) and all(_equal(old[key], new[key]) for key in new)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_equal, old, new, strict=True))
    return old == new and isinstance(old, bool) == isinstance(new, bool)


def _identity(member: Any) -> str:
    """What makes a member of a list the same one after an edit: its name, else its value."""
    return str(member.get("name") if isinstance(member, Mapping) else member)


@dataclass
class _Editor:
    text: str
    newline: str
    as_json: bool
    # Anchors whose values change. An alias of one is written out, so that it keeps its meaning.
    changed_anchors: set[str | None] = field(default_factory=set)

    def edits(self, node: _Node, old: Any, new: Any) -> list[_Edit]:
        if self._stays(node, old, new):
            return []
        if not self._editable(node, new):
            self._drop(node)
            space = " " if node.start == node.end else ""
            return [_Edit(node.start, node.end, space + self._inline(new, node))]
        self.changed_anchors.add(node.anchor)
        entries = (
            self._pairs(node, old, new) if isinstance(new, dict) else self._members(node, old, new)
        )
        return [self._flow(node, entries)] if node.flow else self._block(entries)

    def _stays(self, node: _Node, old: Any, new: Any) -> bool:
        aliases = {inner.anchor for inner in node.walk() if inner.kind == "Alias"}
        return _equal(old, new) and not aliases & self.changed_anchors

    def _editable(self, node: _Node, new: Any) -> bool:
        """Whether the node is a collection that can be changed entry by entry."""
        if not node.children:
            return False
        if node.kind == "Mapping":
            return isinstance(new, dict)
        return isinstance(new, list) and (bool(new) or node.flow)

    def _drop(self, node: _Node) -> None:
        self.changed_anchors |= {inner.anchor for inner in node.walk() if inner.kind != "Alias"}

    def _pairs(self, node: _Node, old: Any, new: dict[str, Any]) -> list[_Entry]:
        keys, values = node.children[::2], node.children[1::2]
        entries = [
            _Entry(
                key.start,
                value,
                key.text,
                old.get(key.text),
                new.get(key.text),
                key.text not in new,
            )
            for key, value in zip(keys, values, strict=True)
        ]
        written = {key.text for key in keys}
        return entries + [_Entry(key=key, new=new[key]) for key in new if key not in written]

    def _members(self, node: _Node, old: Any, new: list[Any]) -> list[_Entry]:
        starts = [member.start for member in node.children]
        if not node.flow:
            after = [node.start, *(member.end for member in node.children[:-1])]
            dash = re.compile(r"(?:#[^\r\n]*|&\S+|[^#-])*+-")
            starts = [found.end() - 1 for at in after if (found := dash.match(self.text, at))]
        entries = []
        before, now = ([_identity(member) for member in side] for side in (old, new))
        for step, i, i_end, j, j_end in SequenceMatcher(None, before, now, False).get_opcodes():
            same = step == "equal"
            for at in range(i, i_end):
                value = new[j + at - i] if same else None
                entries.append(
                    _Entry(starts[at], node.children[at], None, old[at], value, not same)
                )
            if not same:
                entries += [_Entry(new=member) for member in new[j:j_end]]
        return entries

    def _block(self, entries: list[_Entry]) -> list[_Edit]:
        """The edits of a collection whose entries have lines of their own."""
        first = next(entry.start for entry in entries if entry.node)
        end = self._line_start(first)
        column, edits = first - end, []
        for entry in entries:
            if not (node := entry.node):
                edits.append(_Edit(end, end, self.block(entry.alone, column)))
                continue
            end = self._line_end(node.end)
            if not entry.removed and not self._changes_layout(node, entry):
                edits += self.edits(node, entry.old, entry.new)
                continue
            self._drop(node)
            lines = "".join(
                " " * column + comment + self.newline
                for comment in self._comments(node, entry.start, end)
            ) + ("" if entry.removed else self.block(entry.alone, column))
            start = self._line_start(entry.start)
            if self.text[start : entry.start].strip():  # The line opens with its list's dash.
                start, lines = entry.start, lines.lstrip(" ") or self.newline
            edits.append(_Edit(start, end, lines))
        return edits

    def _changes_layout(self, node: _Node, entry: _Entry) -> bool:
        """Whether a value is replaced whole, and the old or the new one takes several lines."""
        if self._stays(node, entry.old, entry.new) or self._editable(node, entry.new):
            return False
        records = isinstance(entry.new, list) and any(isinstance(m, dict) for m in entry.new)
        return records or self._line_end(entry.start) < node.end

    def _flow(self, node: _Node, entries: list[_Entry]) -> _Edit:
        """The edit of a collection in brackets. Its entries keep their spacing and comments."""
        starts = [entry.start for entry in entries if entry.node]
        stops = iter([*starts[1:], node.end - 1])
        line_break = self.newline + " " * (starts[0] - self._line_start(starts[0]))
        first, last = self._space_before(starts[0]), self._space_before(starts[-1])
        result = self.text[node.start : starts[0]].rstrip()
        in_comment, count, total = "#" in result, 0, sum(not entry.removed for entry in entries)
        for entry in entries:
            text, space, remark = "", last or " ", ""
            if entry.node:
                stop = next(stops)
                space = self._space_before(entry.start) or " "
                remark = re.sub(r"^\s*,", "", self.text[entry.node.end : stop]).rstrip()
                if entry.removed:
                    self._drop(entry.node)
                    for comment in self._comments(entry.node, entry.start, stop):
                        result, in_comment = result + line_break + comment, True
                    continue
                edits = self.edits(entry.node, entry.old, entry.new)
                text = _apply(self.text, edits, entry.start, entry.node.end)
            space = space if count else first
            space = line_break if in_comment and self.newline not in space else space
            count, in_comment = count + 1, bool(remark)
            text = text or self._inline(entry.alone)[1:-1]
            result += space + text + ("," if count < total else "") + remark
        space = self._space_before(node.end - 1)
        space = line_break if in_comment and self.newline not in space else space
        return _Edit(node.start, node.end, result + space + self.text[node.end - 1])

    def block(self, value: Any, column: int) -> str:
        """A collection as lines that start at `column`, with lists indented like the others."""
        dash = re.search(r"^( *)- ", self.text, re.MULTILINE)
        lines = (
            to_yaml(value, list_indent=len(dash[1]) if dash else 2).removesuffix("\n").split("\n")
        )
        margin = len(lines[0]) - len(lines[0].lstrip())
        return "".join(" " * column + line[margin:] + self.newline for line in lines)

    def _inline(self, value: Any, replaced: _Node | None = None) -> str:
        quote = self.text[replaced.start] if replaced and isinstance(value, str) else ""
        if self.as_json or quote == '"':
            return json.dumps(value, ensure_ascii=False)
        if quote == "'" and value.isprintable():
            return "'" + value.replace("'", "''") + "'"
        # As a key's value in brackets, a scalar is quoted wherever brackets would need it.
        return to_yaml({"_": value}, flow=True, list_indent=0).strip()[len("{_: ") : -1]

    def _comments(self, node: _Node, start: int, end: int) -> list[str]:
        """The comments from `start` to `end`, a stretch that holds `node`."""
        scalars = [_Edit(n.start, n.end, "") for n in node.walk() if n.kind == "Scalar"]
        return re.findall(r"#[^\r\n]*", _apply(self.text, scalars, start, end))

    def _space_before(self, at: int) -> str:
        return self.text[len(self.text[:at].rstrip()) : at]

    def _line_start(self, at: int) -> int:
        return self.text.rfind(self.newline[-1], 0, at) + 1

    def _line_end(self, at: int) -> int:
        return self.text.find(self.newline[-1], at) + 1 or len(self.text)
