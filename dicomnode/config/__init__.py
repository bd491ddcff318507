"""`ae_config.toml`."""

from dicomnode.config.console import Web, Webhook
from dicomnode.config.loading import load_config, parse_config, read_config
from dicomnode.config.peers import Peer, WebPeer
from dicomnode.config.tables import STUDY_KEYS, Config, NodeSettings, Output, Poll, Route, Tls

__all__ = [
    "STUDY_KEYS", "Config", "NodeSettings", "Output", "Peer", "Poll", "Route", "Tls", "Web",
    "WebPeer", "Webhook", "load_config", "parse_config", "read_config",
]  # fmt: skip
