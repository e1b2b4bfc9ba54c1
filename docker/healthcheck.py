"""Exits with 0 if the container's server is healthy, with or without TLS. http.client ignores proxy variables."""

import http.client
import os
import ssl
import sys
from http import HTTPStatus


def status(kind, **options):
    connection = kind("127.0.0.1", int(os.environ["TENSORWIRE_PORT"]), timeout=2, **options)
    connection.request("GET", "/healthz")
    return connection.getresponse().status


answer = status(http.client.HTTPConnection)
if answer == HTTPStatus.UPGRADE_REQUIRED:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # no token is sent
    answer = status(http.client.HTTPSConnection, context=context)
sys.exit(answer != HTTPStatus.OK)
