"""Reading and editing a model's file as plain JSON."""

import json
from functools import reduce

from edcli.models.file import checksum, model_bytes, open_model
from tests.support import saved


def in_newest_format(path):
    return json.loads(model_bytes(open_model(str(path)).model))


def resealed(document):
    """As a file with a fresh checksum."""
    return saved(json.dumps(document | {"checksum": checksum(document)}), "m.json")


def at(document, path):
    return reduce(lambda part, key: part[key], path, document)
