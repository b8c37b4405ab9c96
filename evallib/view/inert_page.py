"""Makes an agent's web page whole and harmless, for where no picture of it can be taken."""

import re

from evallib.view.linked_files import LinkedFiles

ACTIVE = "script, link, meta, base, iframe, frame, object, embed, portal, animate, set"
POINTING = re.compile(r"(.*:)?(href|src|srcset|action|formaction|ping|poster|background)|on.*")
CSS_URL = re.compile(r"""url\(\s*["']?(?!data:|#)([^\s"'()]{1,500})["']?\s*\)""")


def inert_page(source: str, place: str, linked: LinkedFiles) -> str:
    """Put a page's own styles and pictures into it, and strip it of its scripts and links.

    Its frame also forbids it to run or load anything.
    """
    from bs4 import BeautifulSoup

    def with_pictures(css: str, start: str) -> str:
        css = CSS_URL.sub(lambda url: f'url("{linked.picture(url[1], start)}")', css)
        return re.sub("<(?=[A-Za-z/!])", r"\\3c ", css)  # so that no tag can begin in it

    page = BeautifulSoup(source, "html.parser")
    for tag in page.select("style"):
        tag.string = with_pictures(tag.text, place)
    for tag in page.select("link[rel~=stylesheet][href]"):
        style = page.new_tag("style", attrs={"media": str(tag.get("media", "all"))})
        style.string = with_pictures(*linked.style(str(tag["href"]), place))
        tag.replace_with(style)
    for tag in page.select(ACTIVE):
        tag.extract()
    for tag in page.find_all():
        picture = tag.name == "img" and tag.get("src") and linked.picture(str(tag["src"]), place)
        tag.attrs = {key: value for key, value in tag.attrs.items() if not POINTING.fullmatch(key)}
        if picture:
            tag["src"] = picture
        if style_of_tag := tag.get("style"):
            tag["style"] = with_pictures(str(style_of_tag), place)
    return str(page)
