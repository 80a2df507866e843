"""`load`: what `save` wrote, checked before anything relies on it."""

import json
from pathlib import Path
from typing import Any

from ..io.json_model import decode_model
from ..io.json_report import decode_report
from ..io.output import FilePath
from ..numerics.errors import DataError
from .report import Report
from .saving import MAX_SAVED_BYTES, VERSION

# How a value of the wrong kind or size shows.
_DAMAGE = (ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError)


def load(path: FilePath) -> Any:
    """The `Report` or the model in a saved file. Nothing in the file is executed."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(f"there is no file {path}")
    if file.stat().st_size > MAX_SAVED_BYTES + 1:
        raise DataError(f"{path} is larger than 1 GiB, the limit for a saved model")
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is no saved model, or was cut short: {error}") from None
    if not isinstance(document, dict) or document.get("format") != "jaxsid":
        raise DataError(f"{path} is no saved model; save() and --save write one, --json does not")
    if document.get("version") not in range(1, VERSION + 1):
        raise DataError(
            f"{path} has format version {document.get('version')!r:.20}, and this jaxsid reads "
            f"versions 1 to {VERSION}; upgrade jaxsid"
        )
    try:
        if "report" in document:
            return Report(*decode_report(document["report"]))
        return decode_model(document["model"])
    except KeyError as error:
        raise DataError(f"{path} is damaged: it lacks {error}") from None
    except _DAMAGE as error:
        raise DataError(f"{path} is damaged: {error}") from None
