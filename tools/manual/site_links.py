"""A MkDocs hook. Each file outside docs/ that a page links to gets a page under repository/."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

CHECKOUT = Path(__file__).resolve().parents[2]
OUTSIDE = "repository/"
LANGUAGES = {".c": "c", ".h": "c", ".py": "python", ".sh": "sh"}

# Code is matched only to pass over it.
LINK = re.compile(r"^ *```.*?^ *```$|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)#\s]+)", re.M | re.S)


def uri_of(path: str) -> str:
    """Where a file of the checkout is among the site's sources."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    # MkDocs leaves out names that begin with a dot.
    return (OUTSIDE + path.removesuffix(".md") + ".md").replace("/.", "/_")


def resolve(link: str, page: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def links_in(markdown: str, page: str) -> Iterator[str]:
    return (resolve(it["path"], page) for it in LINK.finditer(markdown) if it["path"])


def as_markdown(path: str) -> str:
    source = CHECKOUT / path
    if source.is_dir():
        return f"# {path}/\n\n" + "".join(f"- `{it.name}`\n" for it in sorted(source.iterdir()))
    if source.suffix == ".md":
        return source.read_text()
    return f"# {path}\n\n```{LANGUAGES.get(source.suffix, 'text')}\n{source.read_text()}```\n"


# Each page's path in the checkout, by its place among the site's sources.
origins: dict[str, str] = {}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    origins.clear()
    pending = list(files.documentation_pages())
    origins.update((it.src_uri, f"docs/{it.src_uri}") for it in pending)
    while pending:
        page = pending.pop()
        for path in links_in(page.content_string, origins[page.src_uri]):
            uri = uri_of(path)
            if uri.startswith(OUTSIDE) and uri not in origins and (CHECKOUT / path).exists():
                origins[uri] = path
                pending.append(File.generated(config, uri, content=as_markdown(path)))
                files.append(pending[-1])
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    here = page.file.src_uri

    def relink(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        there = uri_of(resolve(match["path"], origins[here]))
        return "](" + posixpath.relpath(there, posixpath.dirname(here) or ".")

    return LINK.sub(relink, markdown)
