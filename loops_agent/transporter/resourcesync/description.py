"""The source description, which collections share."""

import os
from html import escape
from pathlib import Path

from loops_agent.durable import replacing
from loops_agent.errors import TargetUnavailable
from loops_agent.run.context import Context
from loops_agent.transporter.resourcesync.layout import CAPABILITIES, Layout
from loops_agent.transporter.resourcesync.sitemaps import RS, SITEMAP, Head, document
from loops_agent.transporter.resourcesync.stage import SitemapData, make_public


def announce(layout: Layout, run: Context, former_prefix: str) -> SitemapData | None:
    """Enter the collection, unless it is there. The entries of others stay as they are."""
    path, url = Path(layout.description), layout.url(CAPABILITIES)
    with run.holding("source-description"):
        content = path.read_bytes() if path.exists() else b""
        former = former_prefix + url.removeprefix(layout.prefix)
        if former_prefix in ("", layout.prefix) and f"<loc>{escape(url, quote=False)}</loc>".encode() in content:
            return None
        content, count = _merged(
            content.strip() or b"".join(document("description", Head({}, {}), [])), path, url, former
        )
        if not run.options.dry_run:
            make_public(str(path.parent))
            with replacing(path) as file:
                os.chmod(file.name, 0o644)
                file.write(content)
    return SitemapData(count, -1, layout.description_url, str(path), "description", not run.options.dry_run)


def _merged(content: bytes, path: Path, url: str, former: str) -> tuple[bytes, int]:
    from lxml import etree

    try:
        root = etree.fromstring(content, etree.XMLParser(resolve_entities=False))
        if root.tag != f"{{{SITEMAP}}}urlset" or root.find(f"{{{RS}}}md[@capability='description']") is None:
            raise ValueError("it is no list of capability lists")
    except (etree.XMLSyntaxError, ValueError) as error:
        raise TargetUnavailable(f"{path} cannot be added to: {error}. Mend or remove it.") from error
    for entry in root.findall(f"{{{SITEMAP}}}url"):
        if (entry.findtext(f"{{{SITEMAP}}}loc") or "").strip() in (url, former):
            root.remove(entry)
    entry = etree.SubElement(root, f"{{{SITEMAP}}}url")
    etree.SubElement(entry, f"{{{SITEMAP}}}loc").text = url
    etree.SubElement(entry, f"{{{RS}}}md", capability="capabilitylist")
    entry.tail = "\n"
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True) + b"\n", len(root.findall(entry.tag))
