"""The methods, each with its settings, its networks and its scorer. `registry` names them all."""

from pathlib import Path

__path__.append(str(Path(__file__).with_name("compat")))  # so that `sparrec.models.base` and its like still import
