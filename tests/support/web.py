"""The real `lakefuse ui`, and a plain HTTP client for it."""

import html
import http.client
import json
import re
import subprocess
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.commands import BIN, environment


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        """What a reader sees, on one line."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.body.decode())).split())

    @property
    def links(self):
        return [html.unescape(link) for link in re.findall(r'<a [^>]*href="(/[^"#]*)', self.body.decode())]


class Site:
    def __init__(self, url):
        self.url = url
        self.origin, _, self.token = url.partition("/?token=")
        self.port = urlsplit(url).port

    def address(self, path):
        return f"{self.origin}{self._with_token(path)}"

    def get(self, path):
        return self.send(self._with_token(path))

    def get_whole(self, path):
        return self.whole(self.get(path))

    def whole(self, answer):
        """Goes on asking, as the page's script does, until nothing is awaited."""
        while more := re.search(r'href="([^"]*)" data-more', answer.body.decode()):
            answer = self.send(html.unescape(more[1]))
        return answer

    def send(self, target, method="GET", **headers):
        """Sends the target exactly as it is given."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, target, headers=headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def _with_token(self, path):
        return f"{path}{'&' if '?' in path else '?'}token={self.token}"


@contextmanager
def serving(mountpoint, user=None, **variables):
    """`user` is one of tests.support.users."""
    command = [(user.programs if user else BIN) / "lakefuse", "ui", mountpoint, "--json"]
    identity = {}
    if user:
        identity = {"user": user.uid, "group": user.uid, "extra_groups": user.groups, "cwd": user.home}
        variables = {"HOME": str(user.home), "XDG_DATA_HOME": str(user.home / "data"), **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(**variables), **pipes, **identity) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield Site(json.loads(line)["url"])
        finally:
            process.terminate()
            complaints = process.communicate(timeout=30)[1]
        assert (process.returncode, complaints) == (0, "")


def click(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def offered_command(page):
    return page.locator(".command-line code").first.text_content()
