"""The stand-alone settings. Override any of them below for this checkout."""

from spendcap.standalone.settings import *  # noqa: F403
