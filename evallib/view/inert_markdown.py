"""Renders an agent's Markdown as its reader would see it, but with nothing that loads or leads."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token
from markupsafe import Markup, escape

from evallib.suite.text import width_of
from evallib.view.file_tables import table
from evallib.view.templates import macro


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Let stars work beside Chinese punctuation, where CommonMark wants a space: `**率：**25%`."""
    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos : state.pos + 1] or " "
    if state.src[start] == "*" and width_of(before + after) > 2:
        for star in state.delimiters[known:]:
            star.open, star.close = not after.isspace(), not before.isspace()
    return True


def _link(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    address = INERT.normalizeLinkText(str(tokens[at].attrs["href"])[:500])
    return f'<u title="{escape(address)}">'


def _image(_: Any, tokens: Sequence[Token], at: int, __: Any, env: dict[str, Any]) -> str:
    image = tokens[at]
    if url := env["picture"](str(image.attrs["src"])):
        return str(macro("picture")(url, image.content))
    return f"[{escape(image.content or 'picture')}]"


def _tag(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """Keep HTML as text, but for the line breaks that a table's cell can have in no other way."""
    tag = tokens[at].content
    return "<br>" if re.fullmatch(r"<br ?/?>", tag) else str(escape(tag))


INERT = MarkdownIt("commonmark", {"breaks": True}).enable(["table", "strikethrough"])
INERT.disable("html_block")
INERT.inline.ruler.at("emphasis", _emphasis)
INERT.add_render_rule("link_open", _link)
INERT.add_render_rule("link_close", lambda *_: "</u>")
INERT.add_render_rule("image", _image)
INERT.add_render_rule("html_inline", _tag)


def inert_markdown(text: str, picture: Callable[[str], str]) -> Markup:
    """Render Markdown. `picture` turns an image's address into one that holds it, or into ""."""
    env = {"picture": picture}
    tokens = list(_with_fitted_tables(INERT.parse(text, env), env))
    return Markup(INERT.renderer.render(tokens, INERT.options, env))


def _with_fitted_tables(tokens: Sequence[Token], env: dict[str, Any]) -> Iterator[Token]:
    """Put one ready piece of HTML in the place of each table's tokens."""
    rows: list[list[Markup]] | None = None
    for token in tokens:
        if token.type == "table_open":
            rows = []
        elif rows is None:
            yield token
        elif token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append(Markup(INERT.renderer.render([token], INERT.options, env)))
        elif token.type == "table_close":
            yield Token("html_block", "", 0, content=str(table(rows)))
            rows = None
