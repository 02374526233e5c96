"""Keystone's projects and unified limits, in memory."""

import math
from urllib.parse import parse_qsl

PROJECTS = ("physics", "students", "guests")


class Keystone:
    def __init__(self):
        self.lists = {
            "services": [{"id": "nova"}],
            "endpoints": [{"region_id": None}],
            "domains": [{"id": "default", "name": "Default"}],
            "projects": [{"id": name, "name": name, "domain_id": "default"} for name in PROJECTS],
            "registered_limits": [],
            "limits": [],
        }

    def limit(self, project, resource_class):
        name = f"class:{resource_class}"
        own = (
            r["resource_limit"]
            for r in self.lists["limits"]
            if (r["project_id"], r["resource_name"]) == (project, name)
        )
        usual = (
            r["default_limit"]
            for r in self.lists["registered_limits"]
            if r["resource_name"] == name
        )
        return next(own, next(usual, math.inf))

    def answer(self, method, url, body):
        path, _, query = url.partition("?")
        kind, _, key = path.strip("/").partition("/")
        rows = self.lists[kind]
        if method == "GET":
            asked = {k: v for k, v in parse_qsl(query) if k in ("resource_name", "project_id")}
            return {kind: [row for row in rows if asked.items() <= row.items()]}
        if method == "POST":
            rows += (
                {**row, "id": f"{row.get('project_id')}-{row['resource_name'][6:]}"}
                for row in body[kind]
            )
            return {}
        (row,) = (row for row in rows if row["id"] == key)
        return row.update(body["limit"]) if method == "PATCH" else rows.remove(row)
