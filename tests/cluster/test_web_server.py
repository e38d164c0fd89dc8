"""The HTTP server itself: its address, its token, TLS, and requests that are wrong."""

import contextlib
import http.client
import json
import socket
import ssl
import threading

import pytest

from support import assert_holds, refusal, run, sheen, wait_for, write_random
from web import OPENAPI, Web

pytestmark = pytest.mark.tcp_only


def small(make_cluster, **settings):
    return make_cluster(osts=1, clients=1,
                        settings={f"web.{key}": value for key, value in settings.items()})


def connect(web):
    host, port = web.host.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def status_of(web, request):
    """None if the server hangs up with no answer."""
    with connect(web) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(request)
        return int(line.split()[1]) if (line := connection.makefile("rb").readline()) else None


def test_nothing_of_the_cluster_is_shown_without_the_token(shared_cluster):
    web = Web(shared_cluster)
    wrong = ("0" if web.token[0] != "0" else "1") + web.token[1:]
    for path in OPENAPI["paths"]:
        path = path.format(index=0, id=1)
        for given in (None, "Bearer", f"Bearer {wrong}", f"Bearer {web.token}0", web.token,
                      f"Bearer {web.token[:-1]}", f"Basic {web.token}"):
            response, body = web.ask(f"{path}?token={web.token}",
                                     headers={"Authorization": given} if given else {})
            assert response.status == 401 and "sheen dashboard" in json.loads(body)["error"]
            assert response.headers["WWW-Authenticate"].startswith("Bearer")
    assert web.ask("/api/v1/status", headers={"authorization": f"bearer {web.token}"})[0].status \
        == 200
    response, _ = web.ask("/", headers={})
    assert response.status == 200
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert json.loads(web.ask("/api/v1/openapi.json", headers={})[1]) == OPENAPI


def test_each_wrong_request_gets_its_status(shared_cluster, rng):
    web = Web(shared_cluster)
    head = f"HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {web.token}\r\n".encode()
    for request, status in [
        (b"HEAD /metrics " + head + b"\r\n", 200),
        (b"GET /nothing " + head + b"\r\n", 404),
        (b"GET /../../etc/passwd " + head + b"\r\n", 404),
        (b"GET /api/v1/status/ " + head + b"\r\n", 404),
        (b"GET /metrics/ost/99999999999999999999 " + head + b"\r\n", 404),
        (b"GET /metrics/ost/4294967296 " + head + b"\r\n", 404),
        (b"GET /metrics/client/ " + head + b"\r\n", 404),
        (b"DELETE /api/v1/volumes " + head + b"\r\n", 405),
        (b"POST /api/v1/params " + head + b"Content-Length: 99999999999\r\n\r\n", 405),
        (b"GET /metrics " + head + b"Content-Length: 99999999999\r\n\r\n", 413),
        (b"GET /metrics " + head + b"Transfer-Encoding: chunked\r\n\r\n", 413),
        (b"GET /metrics " + head + b"Content-Length: many\r\n\r\n", 400),
        (b"GET /metrics " + head + b"no colon\r\n\r\n", 400),
        (b"GET /metrics/targets HTTP/1.0\r\n" + head.split(b"\r\n")[2] + b"\r\n\r\n", 400),
        (b"GET /metrics HTTP/7.0\r\n\r\n", 505),
        (b"GET /" + 40000 * b"a" + b" " + head + b"\r\n", 414),
        (b"GET /metrics " + head + b"X: " + 40000 * b"a" + b"\r\n\r\n", 431),
    ]:
        assert status_of(web, request) == status, request[:60]
    for _ in range(100):
        assert status_of(web, rng.randbytes(300) + b"\r\n\r\n") in (None, 400, 405, 505)
    assert web.api("status")["healthy"]


def test_strangers_who_hold_every_connection_cost_the_file_system_nothing(make_cluster, rng):
    cluster = small(make_cluster)
    web, logged = Web(cluster), cluster.log("mds")
    with contextlib.ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(connect(web)).sendall(b"GET /api/v1/status HTTP/1.1\r\nHost")
        data = write_random(cluster.mnt / "file", 100000, rng)
        cluster.restart("client1")
        assert_holds(cluster.mnt / "file", data)
    assert web.api("status")["healthy"]
    assert "HTTP" not in cluster.log("mds").removeprefix(logged)


def test_the_token_outlasts_a_restart_until_a_new_one_is_made(make_cluster):
    cluster = small(make_cluster)
    old = Web(cluster)
    assert old.host.startswith("127.0.0.1:")
    assert sheen("dashboard", cluster.mnt) == f"{old.url}#token={old.token}\n"
    cluster.restart("mds")
    assert Web(cluster).token == old.token and old.token not in cluster.log("mds")

    token = sheen("dashboard", "--new-token", "--token", cluster.mnt).strip()
    new = Web(cluster)
    assert new.token == token != old.token and new.api("jobs")
    new.token = old.token
    new.api("jobs", 401)
    cluster.kill("mds")
    cluster.start("mds")
    assert Web(cluster).token == token
    assert "--new-token" in sheen("audit", cluster.mnt)

    key = cluster.dir / "client.key"
    sheen("key", "add", cluster.mnt, key, "--role", "client")
    assert "use an admin key" in refusal("sheen", "dashboard", cluster.admin_flags()[0],
                                         f"--key={key}")


def test_two_file_systems_on_one_host_each_get_a_port(make_cluster):
    first, second = Web(small(make_cluster)), Web(small(make_cluster))
    assert first.host != second.host and first.token != second.token
    assert first.api("status")["mdt"]["nids"] != second.api("status")["mdt"]["nids"]


def test_the_mds_stops_cleanly_under_requests(make_cluster):
    cluster = small(make_cluster, listen="127.0.0.1:7950")
    web, statuses, stop = Web(cluster), [], threading.Event()

    def ask(path):
        while not stop.is_set():
            with contextlib.suppress(OSError, http.client.HTTPException):
                statuses.append(web.ask(path)[0].status)

    paths = ("/metrics", "/metrics/ost/0", "/api/v1/status", "/api/v1/layout?path=/a")
    threads = [threading.Thread(target=ask, args=(path,)) for path in paths]
    for thread in threads:
        thread.start()
    try:
        for _ in range(3):
            statuses.clear()
            wait_for(lambda: statuses.count(200) > 20, "answers")
            cluster.restart("mds")
            assert set(statuses) <= {200, 404, 502, 503}
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def make_pair(directory, name):
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=sheen", "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate,
        "-keyout", key)
    return str(certificate), str(key)


def test_tls_is_served_and_nothing_in_clear(make_cluster, tmp_path):
    certificate, key = make_pair(tmp_path, "mds")
    cluster = small(make_cluster, certificate=certificate, private_key=key)
    web = Web(cluster, ssl.create_default_context(cafile=certificate))
    assert web.url.startswith("https://") and web.api("status")["healthy"]
    with pytest.raises((OSError, http.client.HTTPException)):
        Web(cluster).ask("/")


def test_a_wrong_setting_leaves_the_mds_serving_files_and_says_why(make_cluster, tmp_path):
    (certificate, key), (_, other_key) = make_pair(tmp_path, "a"), make_pair(tmp_path, "b")
    cluster, port = small(make_cluster), "127.0.0.1:7951"
    with socket.create_server(("127.0.0.1", 7952)):
        for listen, files, why in [
            ("", ("", ""), "web.listen is empty"),
            ("127.0.0.1", ("", ""), "write HOST:PORT"),
            ("127.0.0.1:7952", ("", ""), "Address already in use"),
            (port, (certificate, ""), "set web.private_key"),
            (port, (f"{certificate}.gone", key), "No such file"),
            (port, (certificate, other_key), "are a pair"),
            (port, (key, certificate), "are a pair"),
        ]:
            cluster.settings |= {"web.listen": listen, "web.certificate": files[0],
                                 "web.private_key": files[1]}
            cluster.restart("mds")
            assert why in refusal("sheen", "dashboard", *cluster.admin_flags())
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", 7951))
    (cluster.mnt / "file").write_text("still served")
    assert cluster.log("mds").count("there is no dashboard") == 6
