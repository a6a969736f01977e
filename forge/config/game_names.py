"""Read the names of the standard games, as their papers and packages write them."""

import re
from typing import Any

Keywords = dict[str, Any]

_WAREHOUSES = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
_REQUESTS_PER_ROBOT = {"easy": 2, "hard": 0.5}

LBF_FORM = (
    "a square field, players and foods, as in lbf:8x8-2p-2f. "
    "A sight may come first and -coop last: lbf:2s-8x8-2p-2f-coop"
)
RWARE_FORM = (
    f"a size ({', '.join(_WAREHOUSES)}) and the robots, as in rware:tiny-2ag. "
    "-easy or -hard may follow"
)
MPE_FORM = "mpe:simple_spread. The other particle games are pettingzoo:mpe2/NAME"


def lbf(name: str) -> Keywords | None:
    pattern = r"(?:foraging-)?(?:(\d{1,9})s-)?(\d{1,9})x\2-(\d{1,9})p-(\d{1,9})f(-coop)?(?:-v3)?"
    if not (found := re.fullmatch(pattern, name)):
        return None
    sight, size, players, foods = (part and int(part) for part in found.groups()[:4])
    return {
        "size": size,
        "players": players,
        "foods": foods,
        "coop": bool(found[5]),
        "sight": sight,
    }


def rware(name: str) -> Keywords | None:
    pattern = rf"(?:rware-)?({'|'.join(_WAREHOUSES)})-(\d{{1,9}})ag(?:-(easy|hard))?(?:-v2)?"
    if not (found := re.fullmatch(pattern, name)):
        return None
    (rows, columns), robots = _WAREHOUSES[found[1]], int(found[2])
    keywords = {"shelf_rows": rows, "shelf_columns": columns, "robots": robots}
    return keywords | (
        {"requests": int(robots * _REQUESTS_PER_ROBOT[found[3]])} if found[3] else {}
    )


def mpe(name: str) -> Keywords | None:
    return {} if re.fullmatch(r"simple[_-]spread([_-]v4)?", name) else None
