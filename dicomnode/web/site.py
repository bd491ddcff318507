"""What every request works with."""

import secrets
from collections import OrderedDict
from pathlib import Path

from dicomnode.config import Config, parse_config
from dicomnode.web.throttle import Throttle
from dicomnode.worker.discovery import Declaration
from dicomnode.workflow.browsing import Wanted
from dicomnode.workflow.facts import CONFIGURATION, fact
from dicomnode.workflow.ledger import Ledger

_MOST_SEARCHES = 1000


class Site:
    """One node's console. Like a command, it reaches the node only through the ledger."""

    def __init__(self, config: Config, file: Path) -> None:
        assert config.web
        self.web, self.file, self.title = config.web, file, config.node.ae_title
        self.ledger = Ledger(config.node.data_dir)
        self.known: dict[str, Declaration] = {}
        self.throttle = Throttle()
        self._searches = OrderedDict[tuple[str, str], Wanted]()

    @property
    def config_text(self) -> str:
        """What the node has in force, which the file may no longer say."""
        with self.ledger.reading() as session:
            return str(fact(session, CONFIGURATION)["text"])

    @property
    def config(self) -> Config:
        """The same, checked."""
        return parse_config(self.config_text, self.file)

    def remember(self, name: str, wanted: Wanted) -> str:
        """A key for a user's search, so that no patient's name is ever part of a URL."""
        self._searches[name, key := secrets.token_urlsafe(9)] = wanted
        if len(self._searches) > _MOST_SEARCHES:
            self._searches.popitem(last=False)
        return key

    def recall(self, name: str, key: str) -> Wanted | None:
        """Searches are forgotten when the console stops."""
        return self._searches.get((name, key))
