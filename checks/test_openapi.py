"""schemathesis drives every route of the OpenAPI document. EXAMPLES=n sets how many requests each gets."""

import os
import subprocess
import sys
from pathlib import Path

from servers import Server

HOOKS = Path(__file__).with_name("openapi_hooks.py")
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "use_after_free",
    "ignored_auth",
]
"""Two are left out. The server takes more than the document promises, such as dtype aliases; and it refuses what no
schema can rule out, such as ragged data."""


def test_no_request_breaks_the_server_and_every_answer_matches_the_document(tmp_path):
    with Server(tmp_path, "--memory-limit", "256MiB", "--request-seconds", "2") as server:
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {server.token}", "--checks", ",".join(CHECKS)),
            *("--max-examples", os.environ.get("EXAMPLES", "100"), "--seed", os.environ.get("SEED", "0")),
            *("--request-timeout", "30", "--max-redirects", "0", "--suppress-health-check", "all", "--no-color"),
        ]
        environment = server.environment | {"no_proxy": "127.0.0.1", "SCHEMATHESIS_HOOKS": str(HOOKS)}
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        print(run.stdout, run.stderr)
        assert run.returncode == 0
        assert server.http.get("/healthz").is_success
