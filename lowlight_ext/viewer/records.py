"""Recipes and records of layers that are channels of one image."""

from collections.abc import Sequence
from statistics import fmean

from lowlight_ext.formats.document import WORK_KEY, Record

_PER_CHANNEL = ("ranges", "noise", "curves", "channel_names")
_SHARES = ("clipped", "compressed", "removed", "put_back")


def record_of_channel(record: Record | None, number: int, count: int) -> Record | None:
    if not record:
        return None
    if "channels" in record:
        return [*record["channels"], *[None] * count][number]
    record = {key: value for key, value in record.items() if key != WORK_KEY}
    if count == 1 or len(record.get("ranges", ())) != count:
        return record
    return record | {key: record[key][number : number + 1] for key in _PER_CHANNEL if key in record}


def joined_record(records: Sequence[Record | None], names: Sequence[str]) -> Record | None:
    """Return one record if all were made alike, and else an object that lists them."""
    made = [record for record in records if record]
    if not made:
        return None
    common = [{k: v for k, v in each.items() if k not in _PER_CHANNEL + _SHARES} for each in made]
    if len(made) < len(records) or common.count(common[0]) < len(common):
        return {"format_version": made[0]["format_version"], "channels": list(records)}
    lists = {key: [item for each in made for item in each.get(key, ())] for key in _PER_CHANNEL}
    known = {key: [each[key] for each in made if each.get(key) is not None] for key in _SHARES}
    shares = {key: fmean(own) if own else None for key, own in known.items() if key in made[0]}
    return common[0] | lists | shares | {"channel_names": list(names)}
