"""The search form that the lists of studies and jobs share."""

from typing import Annotated, Any, get_args

from fastapi import Depends

from dicomnode.errors import Missing
from dicomnode.web.access import Here, Viewer
from dicomnode.workflow.browsing import Number, State, Wanted


def _asked(
    site: Here,
    caller: Viewer,
    search: str = "",
    state: State | None = None,
    before: Number | None = None,
) -> dict[str, Any]:
    wanted = site.recall(caller.name, search) if search else Wanted(state=state)
    if wanted is None:
        raise Missing("This search has expired. Search again.")
    query = f"search={search}&" if search else f"state={state}&" if state else ""
    wanted = wanted.model_copy(update={"before": before})
    return {"wanted": wanted, "query": query, "states": get_args(State)}


Asked = Annotated[dict[str, Any], Depends(_asked)]
"""What is `wanted`, and the `query` that asks for it again."""
