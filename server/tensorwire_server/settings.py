"""The server's settings. Each is a flag and a TENSORWIRE_* variable."""

import contextlib
import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from pydantic import ByteSize, Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

Execution = Literal["auto", "reference", "compiled"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TENSORWIRE_", env_ignore_empty=True)

    host: str = Field(default="127.0.0.1", min_length=1, description="address to listen on")
    port: int = Field(default=8470, ge=0, le=65535, description="port to listen on; 0 picks a free one")
    tls: Literal["auto", "on", "off"] = Field(
        default="auto", description="on; off for plain HTTP; or auto: on with a certificate, or off the loopback"
    )
    tls_cert: Path | None = Field(
        default=None, description="PEM certificate chain (default: one that is made and kept in the data folder)"
    )
    tls_key: Path | None = Field(default=None, description="its PEM key, unless the same file holds it")
    device: str = Field(
        default="auto",
        description="auto, cpu or cuda:N; or, for a server on each, a list such as cuda:0,cuda:1, or all (the GPUs)",
    )
    peers: str | None = Field(default=None, description="URLs of the servers that it may fetch tensors from: A,B,...")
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
    max_connections: PositiveInt = Field(default=1024, description="most SDK clients and REST requests at once")
    stall_seconds: PositiveFloat = Field(
        default=120,
        description="the most time for a request's head to arrive, or for its body or answer to stand still",
    )
    drain_seconds: NonNegativeFloat = Field(default=25, description="how long running requests may take after SIGTERM")
    threads: PositiveInt | None = Field(
        default=None, description="threads for work on the CPU (default: one for each core)"
    )
    execution: Execution = Field(
        default="auto",
        description="auto; or, to track down a fault, reference (NumPy only) or compiled (kernels only)",
    )
    log_format: Literal["text", "json"] = Field(default="text", description="text, or json for an object on each line")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="debug, which logs every SDK request; info; warning; or error"
    )

    @field_validator("device")
    @classmethod
    def _check_device(cls, text: str) -> str:
        if not re.fullmatch(r"auto|all|cuda|(cpu|cuda:[0-9]+)(,(cpu|cuda:[0-9]+))*", text):
            raise ValueError("use auto, cpu, cuda:N, all, or a list such as cuda:0,cuda:1")
        return text

    @field_validator("peers")
    @classmethod
    def _check_peers(cls, text: str | None) -> str | None:
        for url in _listed(text):
            from .peers import Peer  # slow to import, and --help reads this module

            Peer(url)
        return text

    @property
    def peer_urls(self) -> list[str]:
        return _listed(self.peers)

    @property
    def several(self) -> bool:
        """Whether it asks for a server on each of several devices."""
        return self.device == "all" or "," in self.device

    def on_one_device(self) -> Self:
        """The first, if it asks for several."""
        return self.model_copy(update={"device": "cuda:0" if self.device == "all" else self.device.split(",")[0]})

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.tls_key is not None and self.tls_cert is None:
            raise ValueError("--tls-key needs --tls-cert")
        if self.tls_cert is not None and self.tls == "off":
            raise ValueError("--tls-cert contradicts --tls off")
        return self

    def uses_tls(self, address: str) -> bool:
        """When listening on that address."""
        if self.tls != "auto":
            return self.tls == "on"
        return self.tls_cert is not None or not is_loopback(address)


def _listed(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def is_loopback(address: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return address == "localhost"
