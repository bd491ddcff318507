"""The two ways in which work stops without being a fault of the program."""


class Refusal(Exception):
    """The input cannot give a sound result. The message is a sentence a radiographer can act on."""


class UsageError(Exception):
    """A command, option, configuration or model folder is wrong. The message says how to fix it."""


class Missing(UsageError):
    """What was asked for by its number or name does not exist."""


class Unsound(UsageError, ValueError):
    """A pipeline has made something that no result may hold. The message has no patient data."""
