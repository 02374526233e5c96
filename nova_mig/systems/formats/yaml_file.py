"""YAML within limits, with errors that name the line."""

from typing import Any

import yaml

from nova_mig.errors import BadInput
from nova_mig.systems.formats import files

MAX_MIB = 1
MAX_NESTING = 20


def load(path: str) -> Any:
    return parse(files.read_text(path, MAX_MIB), path)


def parse(text: str, path: str) -> Any:
    depth = 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise ValueError(f"nested deeper than {MAX_NESTING} levels")
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}:{line}: {error.problem}. Correct the YAML.") from None
    except (LookupError, AttributeError, TypeError):  # PyYAML's own, for the like of !!bool x.
        raise BadInput(f"{path}: a value does not suit its !! tag. Correct the YAML.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{path}: {' '.join(str(error).split())}. Correct the YAML.") from None
