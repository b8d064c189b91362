"""The release version. The build backend reads it from this file."""

__version__ = "0.2.0"
