"""A plain HTTP client, and a reader of Prometheus's text format."""

import csv
import http.client
import io
import json
import re
import socket
from dataclasses import dataclass
from urllib.parse import urlencode

TIMEOUT_S = 60


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def text(self):
        assert self.status == 200, self.body
        return self.body.decode()

    def json(self):
        return json.loads(self.text())

    def csv(self):
        return list(csv.DictReader(io.StringIO(self.text())))

    def error(self, status, code):
        """The message with which the request must have failed."""
        assert self.status == status, self.body
        error = json.loads(self.body)
        assert error["code"] == code
        return error["message"]


class Http:
    """Makes each request on a connection of its own."""

    def __init__(self, server, token=None, tls=None):
        self.address = server.http_address
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.tls = tls

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection(self.address, timeout=TIMEOUT_S, context=self.tls)
        return http.client.HTTPConnection(self.address, timeout=TIMEOUT_S)

    def socket(self):
        host, port = self.address.rsplit(":", 1)
        return socket.create_connection((host, int(port)), TIMEOUT_S)

    def request(self, method, path, body=None, headers=None):
        connection = self.connect()
        try:
            connection.request(method, path, body, {**self.headers, **(headers or {})})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def query(self, method, model=None, selector=None, **parameters):
        """A GET, whose `model` and `selector` are short for `selector.model` and so on."""
        selector = {**({"model": model} if model else {}), **(selector or {})}
        parameters |= {f"selector.{name}": value for name, value in selector.items()}
        return self.get(f"/api/v1/{method}?{urlencode(parameters, doseq=True)}")

    def post(self, method, request):
        return self.request("POST", f"/api/v1/{method}", json.dumps(request))

    def metrics(self):
        return Metrics(self.get("/metrics").text())


class Metrics:
    def __init__(self, text):
        self.series = []
        for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", text, re.MULTILINE):
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            labels = {key: json.loads(quoted, strict=False) for key, quoted in pairs}
            self.series.append((name, labels, float(value)))

    def matching(self, name, **wanted):
        return [
            (labels, value)
            for own, labels, value in self.series
            if own == name and wanted.items() <= labels.items()
        ]

    def value(self, name, **wanted):
        ((_, value),) = self.matching(name, **wanted)
        return value

    def by(self, label, name, **wanted):
        return {labels[label]: value for labels, value in self.matching(name, **wanted)}
