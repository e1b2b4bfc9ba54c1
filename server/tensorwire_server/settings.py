"""The server's settings. Each is a flag and a TENSORWIRE_* variable."""

from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import ByteSize, Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from .engine import Execution


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TENSORWIRE_", env_ignore_empty=True)

    host: str = Field(default="127.0.0.1", min_length=1, description="address to listen on")
    port: int = Field(default=8470, ge=0, le=65535, description="port to listen on; 0 picks a free one")
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu or cuda:N")
    data_dir: Path = Field(
        default_factory=lambda: platformdirs.user_data_path("tensorwire"),
        description="folder for the token and named tensors (default: the user's data folder)",
    )
    cache_dir: Path = Field(
        default_factory=lambda: platformdirs.user_cache_path("tensorwire") / "kernels",
        description="folder for compiled kernels (default: in the user's cache folder)",
    )
    memory_limit: Annotated[ByteSize, Field(gt=0)] | None = Field(
        default=None, description="most memory in tensors, such as 8GiB (default: most of the device's)"
    )
    lease_seconds: PositiveFloat = Field(default=600, description="how long the tensors of a silent client are kept")
    request_seconds: PositiveFloat = Field(default=600, description="the most time on the device for one request")
    threads: PositiveInt | None = Field(
        default=None, description="threads for CPU kernels (default: one for each core)"
    )
    execution: Execution = Field(
        default="auto",
        description="auto; or, to track down a fault, reference (NumPy only) or compiled (kernels only)",
    )
