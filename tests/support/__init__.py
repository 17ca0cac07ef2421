"""What the tests share. A test module imports from here, never from another test."""

from support.machine import Machine, install
from support.paths import ROOT, SAMPLES

__all__ = ["ROOT", "SAMPLES", "Machine", "install"]
