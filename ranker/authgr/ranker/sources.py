"""Where settings come from: flags beat `AUTHGR_*` variables, which beat a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError, ValidationInfo

from authgr.ranker.errors import InputError, describe

Settings = TypeVar("Settings", bound=BaseModel)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", os.path.expanduser(path)).absolute()  # noqa: PTH111


SettingsPath = Annotated[Path, AfterValidator(_beside_the_file)]


def resolve(kind: type[Settings], file: Path | None = None, **flags: object) -> Settings:
    """A flag that is None, or a variable that is empty, was not given."""
    names = (field.alias or name for name, field in kind.model_fields.items())
    variables = {name: os.getenv(f"AUTHGR_{name.upper()}") or None for name in names}
    values = _read(file) if file else {}
    for source in (variables, flags):
        values |= {name: value for name, value in source.items() if value is not None}
    try:
        return kind.model_validate(values, context=file and file.parent)
    except ValidationError as error:
        raise InputError(f"{file or 'bad settings'}: {describe(error)}") from None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}") from None
