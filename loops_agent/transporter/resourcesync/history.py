"""Change lists, their index, and change dumps."""

from html import escape
from itertools import chain, islice

from loops_agent.errors import TargetUnavailable
from loops_agent.transporter.resourcesync.catalog import Catalog, ChangeList
from loops_agent.transporter.resourcesync.dumps import Packer
from loops_agent.transporter.resourcesync.limits import Limits, Piece
from loops_agent.transporter.resourcesync.settings import MAX_ENTRIES
from loops_agent.transporter.resourcesync.sitemaps import MAX_BYTES, Reader, line, pointer
from loops_agent.transporter.resourcesync.stage import Stage, Turn

INDEX = "changelist-index.xml"
DUMP = "changedump.xml"


def name_of(change_list: ChangeList) -> str:
    return f"changelist_{change_list.digits}.xml"


def _times(change_list: ChangeList) -> dict[str, str]:
    return {"from": change_list.start, "until": change_list.until}


def write_history(stage: Stage, packer: Packer, catalog: Catalog, now: str) -> dict[str, str]:
    """Add the pending changes. Returns the first document of each capability."""
    layout, change_lists = stage.layout, catalog.record.change_lists
    packs = layout.settings.strategy == "changedump"
    if packs and catalog.record.prefix != layout.prefix and any(change_list.packed for change_list in change_lists):
        advice = "Set url_prefix back, or start the collection anew."
        raise TargetUnavailable(f"The change dumps name their files below {catalog.record.prefix}. {advice}")
    added = _plan(stage, catalog, now)
    index = INDEX if len(change_lists) > 1 else ""
    links = f"{layout.prefix} {index and layout.url(index)}"
    listed, packed, prefix = catalog.changes(now), catalog.changes(now), escape(layout.prefix)
    for change_list in change_lists:
        name, more = name_of(change_list), added.get(change_list.digits, 0)
        stage.wanted.add(name)
        change_list.packed = packs and (change_list.packed or more > 0)
        if more or change_list.links != links:
            is_old = name in stage.present and change_list.count > more
            entries = chain(Reader(layout.file(name), layout.lists_path) if is_old else (), islice(listed, more))
            head, turn = stage.head(_times(change_list), index), Turn.OLD_CHANGES if is_old else Turn.NEW_CHANGES
            stage.write(name, turn, "changelist", head, (line(prefix, entry) for entry in entries), change_list.count)
            change_list.links = links
        if more and packs:
            packer.pack("changedump", change_list.digits, _times(change_list), islice(packed, more), more)
    return _write_indexes(stage, packer, change_lists) if change_lists else {}


def _plan(stage: Stage, catalog: Catalog, now: str) -> dict[str, int]:
    """Open and close change lists, and say how many changes each of them gets."""
    layout, record, strategy = stage.layout, catalog.record, stage.layout.settings.strategy
    last = record.change_lists[-1] if record.change_lists else None
    appends = last is not None and not last.until and strategy == "inc_changelist"
    start = Piece(0, last.count, last.size) if last and appends else Piece(0)
    lengths = (len(entry.path) + len(entry.type) for entry in catalog.changes())
    pieces, added = Limits(layout).cut(enumerate(lengths), start), {}
    if last and appends:
        added[last.digits], last.count, last.size = pieces.pop(0).count - last.count, start.count, start.size
    for piece in filter(lambda piece: piece.count, pieces):
        if last and not last.until:
            last.until, last.links = now, ""
        digits = layout.digits(int(last.digits) + 1 if last else 0)
        until = now if strategy == "changedump" else ""  # a package is never added to
        last = ChangeList(digits, last.until if last else record.since, until, piece.count, piece.size)
        record.change_lists.append(last)
        added[digits] = piece.count
    return added


def _write_indexes(stage: Stage, packer: Packer, change_lists: list[ChangeList]) -> dict[str, str]:
    """When an index is full it loses its oldest entries. Their documents stay."""
    layout = stage.layout
    room = min(MAX_ENTRIES, MAX_BYTES // (400 + 2 * len(escape(layout.url("")))))
    first = {"changelist": name_of(change_lists[0])}
    if len(shown := change_lists[-room:]) > 1:
        lines = [pointer(layout.url(name_of(change_list)), _times(change_list), "sitemap") for change_list in shown]
        stage.write(INDEX, Turn.CHANGE_INDEX, "changelist", stage.head({"from": shown[0].start}), lines, len(lines))
        first["changelist"] = INDEX
    if packed := [change_list for change_list in change_lists if change_list.packed]:
        lines = [packer.pointer("changedump", change_list.digits, _times(change_list)) for change_list in packed][
            -room:
        ]
        stage.write(DUMP, Turn.DUMP, "changedump", stage.head({"from": packed[-room:][0].start}), lines, len(lines))
        first["changedump"] = DUMP
    return first
