"""The version, which reports cite."""

VERSION = "0.3.0"
