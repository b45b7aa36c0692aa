"""The key tables of docs/config.md, made from the schema.

To renew them: ``python -m ruler_dist.config.reference docs/config.md``.
"""

import json
import sys
from pathlib import Path
from typing import Any

import msgspec

from ruler_dist.config import schema
from ruler_dist.config.parsing import SECTIONS, description

MARK = "<!-- The rest is written by ruler_dist/config/reference.py. -->\n"

_NESTED = {"[data.csv]": schema.Csv, "[features]": schema.Feature, "[[linked]]": schema.Link}
_SECTIONS: dict[str, Any] = {"[data]": schema.Data, **_NESTED}
_SECTIONS |= {f"[{name}]": kind for name, kind in SECTIONS.items()}


def renewed(page: str) -> str:
    lines = [page.partition(MARK)[0] + MARK]
    for name, kind in _SECTIONS.items():
        lines += [f"## `{name}`", "", str(kind.__doc__), "", "| Key | Meaning |", "| --- | --- |"]
        for field in msgspec.structs.fields(kind):
            meaning = description(field.type)
            if field.required:
                meaning += " Required."
            elif field.default is not None:
                meaning += f" Default: `{json.dumps(field.default)}`."
            lines.append(f"| `{field.name}` | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(renewed(path.read_text(encoding="utf-8")), encoding="utf-8")
