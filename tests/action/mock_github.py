"""A GitHub on loopback whose every request and reply is checked against GitHub's own OpenAPI description."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from openapi_schema_validator import OAS30Validator

TOKEN = "mock-token-for-writing"
READ_ONLY_TOKEN = "mock-token-for-reading"


class Description:
    def __init__(self, text):
        self.document = json.loads(text)

    def resolve(self, node):
        while "$ref" in node:
            _, *steps = node["$ref"].split("/")
            node = self.document
            for step in steps:
                node = node[step]
        return node

    def operation(self, method, path):
        matching = [t for t in self.document["paths"] if re.fullmatch(re.sub(r"\{[^}]+\}", "[^/]+", t), path)]
        template = min(matching, key=lambda template: template.count("{"))
        return self.document["paths"][template][method.lower()]

    def content(self, node):
        return self.resolve(node)["content"]["application/json"]

    def example(self, method, path, status):
        examples = self.content(self.operation(method, path)["responses"][status])["examples"]
        return self.resolve(examples["default"])["value"]

    def problems(self, node, value):
        schema = {"allOf": [self.content(node)["schema"]], "components": self.document["components"]}
        return [f"{error.json_path}: {error.message[:200]}" for error in OAS30Validator(schema).iter_errors(value)]

    def check(self, method, path, query, body, status, reply):
        operation = self.operation(method, path)
        known = {self.resolve(parameter)["name"] for parameter in operation.get("parameters", [])}
        problems = [f"unknown parameter {name}" for name in query if name not in known]
        if body is not None:
            problems += self.problems(operation["requestBody"], body)
        return problems + self.problems(operation["responses"][str(status)], reply)


class GitHub:
    """One pull request, number 7, in acme/demo."""

    def __init__(self, description):
        self.description = description
        self.head = {"sha": "0" * 40, "repository": "acme/demo"}
        self.comments, self.writes, self.problems, self.files = [], [], [], {}
        github = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                status, payload = github.handle(self)
                self.send_response(status)
                self.send_header("content-length", str(len(payload)))
                self.end_headers()
                self.wfile.write(payload)

            do_GET = do_POST = do_PATCH = answer

            def log_message(self, *_):
                pass

        server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def handle(self, request):
        url = urlsplit(request.path)
        if not url.path.startswith("/api/v3/"):
            return (200, self.files[url.path]) if url.path in self.files else (404, b"")
        path, length = url.path.removeprefix("/api/v3"), int(request.headers.get("content-length", 0))
        body = json.loads(request.rfile.read(length)) if length else None
        status, reply = self.route(request.command, path, body, request.headers["authorization"])
        try:
            self.problems += self.description.check(request.command, path, parse_qs(url.query), body, status, reply)
        except (KeyError, ValueError) as error:
            self.problems.append(f"{request.command} {path} -> {status} is not in the description: {error}")
        return status, json.dumps(reply).encode()

    def pull(self, example):
        repository = {**example["head"]["repo"], "full_name": self.head["repository"]}
        head = {**example["head"], "sha": self.head["sha"], "repo": repository}
        # The description's own examples of a label and a team do not meet their schemas.
        return {**example, "number": 7, "head": head, "labels": [], "requested_teams": []}

    def route(self, method, path, body, authorization):
        if method != "GET":
            self.writes.append(method)
        if path == "/user" or method != "GET" and authorization != f"Bearer {TOKEN}":
            return 403, {"message": "Resource not accessible by integration"}
        match method, path.removeprefix("/repos/acme/demo"):
            case "GET", "/pulls/7":
                return 200, self.pull(self.description.example(method, path, "200"))
            case "GET", "/pulls":
                return 200, [self.pull(self.description.example(method, path, "200")[0])]
            case "GET", "/issues/7/comments":
                return 200, self.comments
            case "POST", "/issues/7/comments":
                comment = self.description.example(method, path, "201")
                user = {**comment["user"], "login": "github-actions[bot]", "type": "Bot"}
                self.comments.append({**comment, "id": len(self.comments), "user": user, **body})
                return 201, self.comments[-1]
            case "PATCH", comment if comment.startswith("/issues/comments/"):
                edited = self.comments[int(comment.rsplit("/", 1)[1])]
                edited.update(body)
                return 200, edited
        self.problems.append(f"unexpected {method} {path}")
        return 404, {"message": "Not Found"}
