"""A small project, and hidden tests for it, for the tests of `verify`."""

SET_UP = """set -e; mkdir -p /app/src/pkg /app/tests/data /app/docs; cd /app
    echo old >src/main.py; echo lib >src/pkg/lib.py; echo more >src/pkg/more.py
    echo test >tests/test_a.py; echo data >tests/data/input; echo doc >docs/index
    mkdir /srv/real; echo real >/srv/real/f; ln -s /srv/real /app/linked"""
SECRET = "the expected answer"


def listing(*paths):
    """A command that prints all that a verify keeps of these trees."""
    places = " ".join(paths)
    return rf"""find {places} -type d -printf '%p %m %U:%G\n' -o -type f \
        -printf '%p %m %U:%G %s %n %T@ ' -exec md5sum {{}} \; \
        -o -printf '%p %y %U:%G %l\n' | sort"""


def make_project(server, name):
    sandbox = server.create()
    sandbox.output(SET_UP)
    sandbox.snapshot(name)
    sandbox.delete()
    return name


def make_hidden_layer(server, folder, name):
    """It has /hidden/expected and /app/tests/test_hidden.py."""
    for path in ("hidden/expected", "app/tests/test_hidden.py"):
        (folder / path).parent.mkdir(parents=True)
        (folder / path).write_text(SECRET)
    server.import_layer(folder, name)
    return name
