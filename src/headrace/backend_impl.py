"""The older place of what `backend` has."""

from headrace.backend import *  # noqa: F403
