"""Asking a cluster's HTTP server. Each answer of the API is held to its OpenAPI description."""

import http.client
import json
import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import jsonschema  # type: ignore[import]

from cluster import Cluster
from support import PATIENCE

ROOT = Path(__file__).resolve().parents[2]
OPENAPI = json.loads((ROOT / "mds/web/assets/openapi.json").read_text())
# As a job or a file, and as every report spells it.
NASTY = '<img src=x onerror="alert(1)">\'&amp;\\\n}'
NASTY_SHOWN = '<img src=x onerror="alert(1)">\'&amp;\\\\\\n}'

Labels = dict[str, str]


def _closed(schema: Any) -> Any:
    """A field that the description lacks is a mistake too."""
    if not isinstance(schema, dict):
        return schema
    copy = {key: _closed(value) for key, value in schema.items()}
    return copy | ({"additionalProperties": False} if "required" in schema else {})


COMPONENTS = _closed(OPENAPI["components"])


class Web:
    def __init__(self, cluster: Cluster, tls: ssl.SSLContext | None = None) -> None:
        access = json.loads(cluster.administer("dashboard", "--json"))
        self.url, self.token, self._tls = access["url"], access["token"], tls
        self.host = urlsplit(self.url).netloc

    def ask(self, path: str, method: str = "GET", headers: Labels | None = None,
            body: bytes | None = None) -> tuple[http.client.HTTPResponse, bytes]:
        """With the token, unless there are other headers."""
        connection = (http.client.HTTPSConnection(self.host, timeout=PATIENCE, context=self._tls)
                      if self._tls else http.client.HTTPConnection(self.host, timeout=PATIENCE))
        try:
            connection.request(method, path, body, {"Authorization": f"Bearer {self.token}"}
                               if headers is None else headers)
            response = connection.getresponse()
            return response, response.read()
        finally:
            connection.close()

    def api(self, name: str, status: int = 200, **query: object) -> Any:
        path = name if name.startswith("/") else f"/api/v1/{name}"
        response, body = self.ask(f"{path}?{urlencode(query)}")
        assert response.status == status, body
        described = OPENAPI["paths"][path]["get"]["responses"][str(status)]
        schema = (described["content"]["application/json"]["schema"] if status == 200
                  else {"$ref": "#/components/schemas/Error"})
        jsonschema.validate(answer := json.loads(body), schema | {"components": COMPONENTS})
        return answer

    def page(self, path: str = "/metrics") -> str:
        response, body = self.ask(path)
        assert response.status == 200, body
        return body.decode()

    def samples(self, name: str, path: str = "/metrics") -> list[tuple[Labels, float]]:
        return [({label: json.loads(text) for label, text
                  in re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)}, float(value))
                for labels, value
                in re.findall(rf"^sheen_{name}(\{{.*\}})? (\S+)$", self.page(path), re.MULTILINE)]

    def total(self, name: str, path: str = "/metrics", **wanted: str) -> float:
        return sum(value for labels, value in self.samples(name, path)
                   if wanted.items() <= labels.items())

    def problems(self) -> list[str]:
        return [problem["text"] for problem in self.api("status")["problems"]]
