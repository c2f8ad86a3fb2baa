"""A stand-in for GitHub on loopback: its runner's reading of a step, and the two requests that the workflow makes.

If GAPLINE_SCHEMAS names a folder with sarif-schema-2.1.0.json (from OASIS) and api.github.com.json (GitHub's REST
description), what is sent must also fit those.
"""

import base64
import gzip
import json
import os
import re
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote

import jsonschema

API = "/repos/{owner}/{repo}"


@cache
def _published(name):
    folder = os.environ.get("GAPLINE_SCHEMAS")
    return json.loads(Path(folder, name).read_bytes()) if folder else None


def _check_request(path, request):
    if api := _published("api.github.com.json"):
        schema = api["paths"][API + path]["post"]["requestBody"]["content"]["application/json"]["schema"]
        jsonschema.Draft4Validator(schema | {"components": api["components"]}).validate(request)


def alerts_in(sarif):
    """Each as its rule, path and line. It must have all that code scanning requires, within its limits."""
    if schema := _published("sarif-schema-2.1.0.json"):
        jsonschema.validate(sarif, schema)
    (run,) = sarif["runs"]
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    assert sarif["version"] == "2.1.0" and sarif["$schema"] and len(run["results"]) <= 5000
    alerts = []
    for result in run["results"]:
        rule, place = rules[result["ruleId"]], result["locations"][0]["physicalLocation"]
        assert all(0 < len(rule[part]["text"]) <= 1024 for part in ("shortDescription", "fullDescription", "help"))
        assert result["message"]["text"] and result["partialFingerprints"]["primaryLocationLineHash"]
        assert place["region"].keys() == {"startLine", "startColumn", "endLine", "endColumn"}
        uri = place["artifactLocation"]["uri"]
        assert re.fullmatch(r"[\w.%~-][\w./%~-]*", uri, re.ASCII)
        alerts.append((result["ruleId"], unquote(uri), place["region"]["startLine"]))
    return alerts


def annotations_in(log):
    """As the runner reads them. Every line must be one, and none may be dropped or cut."""
    found = []
    for line in log.splitlines():
        level, settings, message = re.fullmatch(r"::(error|notice) (.*?)::(.*)", line).groups()
        fields = {key: unquote(value) for key, value in (each.split("=", 1) for each in settings.split(","))}
        assert fields.keys() <= {"file", "line", "endLine", "title"}
        assert len(fields["title"]) <= 255 and len(unquote(message)) <= 4096
        found.append(fields | {"level": level, "message": unquote(message)})
    levels = [each["level"] for each in found]
    assert levels.count("error") < 10 and levels.count("notice") <= 10  # a failed step adds an error
    return found


class PullRequestMock:
    """Number 7 of team/project, from the branch to its base, in a local repository."""

    def __init__(self, repository, base, branch, may_write=True):
        self.repository, self.may_write, self.reviews, self.alerts = repository, may_write, [], None
        self.base, self.commit = base, repository.git("rev-parse", branch)

    def hunks(self, path):
        difference = self.repository.git("diff", "-M", f"{self.base}...{self.commit}")
        own = next((part for part in difference.split("\ndiff --git ") if f"+++ b/{path}" in part), "")
        heads = re.findall(r"^@@ \S+ \+(\d+),?(\d*) @@", own, re.MULTILINE)
        return [range(int(first), int(first) + int(size or 1)) for first, size in heads]

    def with_suggestions(self, path):
        """The file, once the last review's suggestions are committed."""
        lines = self.repository.git("show", f"{self.commit}:{path}").split("\n")
        for comment in reversed([each for each in self.reviews[-1]["comments"] if each["path"] == path]):
            suggested = re.search(r"(`{3,})suggestion\n(.*)\1$", comment["body"], re.DOTALL)[2]
            lines[comment.get("start_line", comment["line"]) - 1 : comment["line"]] = suggested.splitlines()
        return "\n".join(lines) + "\n"

    def answer(self, path, request):
        if request is None:
            return 200, self.reviews
        if not self.may_write:
            return 403, {"message": "Resource not accessible by integration"}
        if path.endswith("/code-scanning/sarifs"):
            _check_request("/code-scanning/sarifs", request)
            assert (request["commit_sha"], request["ref"]) == (self.commit, "refs/pull/7/head")
            self.alerts = alerts_in(json.loads(gzip.decompress(base64.b64decode(request["sarif"]))))
            return 202, {}
        assert path == "/repos/team/project/pulls/7/reviews" and request["commit_id"] == self.commit
        _check_request("/pulls/{pull_number}/reviews", request)
        for comment in request["comments"]:
            ends = comment.get("start_line", comment["line"]), comment["line"]
            if not any(ends[0] in hunk and ends[1] in hunk for hunk in self.hunks(comment["path"])):
                return 422, {"message": "Line could not be resolved"}
        assert all(0 < len(each["body"]) <= 65_536 for each in (request, *request["comments"]))
        self.reviews.append(request)
        return 200, {}

    @contextmanager
    def serving(self):
        """Gives the API's address."""
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                assert self.headers["Authorization"] == "Bearer token"
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = mock.answer(self.path, json.loads(sent) if sent else None)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_POST = do_GET

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()
