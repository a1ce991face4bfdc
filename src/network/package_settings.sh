#!/bin/sh
# Asks the node's package tools, which are named as arguments, where they fetch from. Prints lines
# of "GROUP WHAT VALUE". WHAT is "default" for the index that the tool would use by itself, "index"
# for the one that it is set to, "host" for the URL of any other server, or "certificates".

ask_pypi() {
  python3 - <<'PYTHON'
import ast, glob, os, subprocess, sys

# Debian's Python may have pip only as the wheel that it makes environments from.
wheels = glob.glob("/usr/share/python-wheels/pip-*.whl")
sys.path += wheels
import pip
from pip._internal.models.index import PyPI

print("pypi default", PyPI.simple_url)
print("pypi host", "https://" + PyPI.file_storage_domain)
place = dict(os.environ, PYTHONPATH=os.path.dirname(pip.__path__[0]))
listed = subprocess.run([sys.executable, "-m", "pip", "config", "list"], env=place,
                        stdout=subprocess.PIPE, universal_newlines=True).stdout
settings = dict(line.split("=", 1) for line in listed.splitlines() if "=" in line)
for key, what in (("index-url", "index"), ("extra-index-url", "host"), ("cert", "certificates")):
    found = [settings.get(section + "." + key) for section in (":env:", "install", "global")]
    for value in ast.literal_eval(next(filter(None, found), "''")).split():
        print("pypi", what, value)
PYTHON
}

ask_npm() {
  env -i PATH="$PATH" npm --userconfig=/nonexistent/user --globalconfig=/nonexistent/global \
    --logs-max=0 --no-update-notifier config get registry | sed 's/^/npm default /' &
  npm --logs-max=0 --no-update-notifier config get cafile | sed -n 's|^/|npm certificates /|p' &
  npm --logs-max=0 --no-update-notifier config get registry | sed 's/^/npm index /'
  [ -z "$NODE_EXTRA_CA_CERTS" ] || echo "npm certificates $NODE_EXTRA_CA_CERTS"
  wait
}

ask_apt() {
  # shellcheck disable=SC2016 # The variable is apt's own.
  apt-get indextargets --no-release-info --format '$(REPO_URI)' | sort -u | while read -r uri; do
    case $uri in
      mirror+file:*) list=${uri#mirror+file:} && awk '/^http/ { print $1 }' "${list%/}" ;;
      *) echo "$uri" ;;
    esac
  done | sed 's/^/apt host /'
}

cd / || exit
# Each group's lines are written at once, or they could run into another's.
for group; do
  printf '%s\n' "$("ask_$group" 2>/dev/null)" &
done
wait
