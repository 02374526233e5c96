"""The slow run. It notes each test as it passes, and skips those that did on this product code.

The arguments go to stestr list. Deleting .slow starts afresh.
"""

import subprocess
import sys
import tempfile

import subunit
import testtools

from tests.support import product

PRODUCT = ("nova_mig", "ansible", "devstack")


def passed_in(record):
    return set(record.read_text().split()) if record.exists() else set()


def follow(stream, record):
    """Reads subunit. A test that is cut short, skipped or failed is not noted."""

    def note(test):
        if test["status"] == "exists":
            return
        start, end = test["timestamps"]
        seconds = (end - start).total_seconds() if start and end else 0
        print(f"{test['status']:8} {seconds:5.0f} s  {test['id']}", flush=True)
        if test["status"] == "success":
            with record.open("a") as notes:
                print(test["id"], file=notes)
        else:
            print(*(detail.as_text() for detail in test["details"].values()), flush=True)

    result = testtools.StreamToDict(note)
    result.startTestRun()
    subunit.ByteStreamToStreamResult(stream, non_subunit_name="output").run(result)
    result.stopTestRun()


def listed(filters):
    with tempfile.TemporaryDirectory() as folder:  # A fresh clone has no .stestr yet.
        stestr = ["stestr", "--repo-url", folder]
        subprocess.check_call([*stestr, "init"])
        return set(subprocess.check_output([*stestr, "list", *filters], text=True).split())


def main(*filters):
    record = product.ROOT / ".slow" / product.digest(*PRODUCT)
    record.parent.mkdir(exist_ok=True)
    wanted = listed(filters)
    due = wanted - passed_in(record)
    print(f"{len(wanted) - len(due)} of {len(wanted)} tests have passed on this product code.")
    if due:
        with tempfile.NamedTemporaryFile("w") as names:
            print(*sorted(due), sep="\n", file=names, flush=True)
            command = [product.ROOT / "tools/spread", "--subunit", "--load-list", names.name]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
                follow(run.stdout, record)
    failed = wanted - passed_in(record)
    print(f"{len(wanted) - len(failed)} passed, {len(failed)} failed")
    return int(bool(failed) or not wanted)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
