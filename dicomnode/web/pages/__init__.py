"""The pages. They work as plain forms and links; scripts add the viewer and live updates."""

from dicomnode.web.pages import accounts, entrance, jobs, node, studies

ROUTERS = (entrance.router, node.router, jobs.router, studies.router, accounts.router)
