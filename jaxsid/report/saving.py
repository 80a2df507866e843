"""`save`: a report or a model as versioned JSON."""

import json

from ..io.json_model import encode_model
from ..io.json_report import encode_report
from ..io.json_values import plain
from ..io.output import SIGNATURE, FilePath, check_replaceable, written
from ..models.base import AbstractModel
from ..models.koopman import Koopman
from ..numerics.errors import DataError
from .summary import Summary

VERSION = 2
MAX_SAVED_BYTES = 2**30


def save(
    model: Summary | AbstractModel | Koopman, path: FilePath, *, overwrite: bool = False
) -> None:
    """Write a report, data included, or a model of any structure, for `load` to read.

    The file appears whole or not at all. It replaces an earlier saved model, and anything else
    only with `overwrite`.
    """
    if not overwrite:
        check_replaceable(path, SIGNATURE, "pass overwrite=True")
    if isinstance(model, Summary):
        body = {"report": encode_report(model._finding, model._experiment, model._source)}
    else:
        body = {"model": encode_model(model)}
    text = json.dumps({"format": "jaxsid", "version": VERSION} | plain(body), allow_nan=False)
    if len(text) > MAX_SAVED_BYTES:
        raise DataError("the report would take more than 1 GiB; save report.model alone")
    with written(path) as file:
        file.write(text.encode() + b"\n")
