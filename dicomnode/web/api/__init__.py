"""The JSON API. Pages call these same functions, and these call `workflow`, as commands do."""

from dicomnode.web.api import jobs, node, results, studies

ROUTERS = (jobs.router, results.router, studies.router, node.router)
