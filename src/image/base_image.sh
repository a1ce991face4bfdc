#!/bin/sh
# Builds the root of the `base` image as rootfs.tar in the current folder.
# The server carries this text, and runs it in mount and PID namespaces of its own.
set -eu
umask 022
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin

suite=bookworm
packages=python3,python-is-python3,python3-pip,python3-venv,python3-pytest,git,g++,make,patch
packages=$packages,sudo,procps,tmux,ca-certificates,curl,less,passwd,mount,netbase,tzdata,xz-utils
packages=$packages,python3-dev,file,unzip

command -v mmdebstrap >/dev/null || {
  echo 'E: mmdebstrap is not installed; install it, or import another image as "base"'
  exit 127
}

# The host's mirror for one of Debian's archives, if it has one.
host_mirror() {
  # shellcheck disable=SC2016  # apt expands it.
  uri=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | head -n 1)
  case $uri in
    mirror+file:*)
      list=${uri#mirror+file:}
      awk '/^[a-z]/ { print $1; exit }' "${list%/}"
      ;;
    *) echo "$uri" ;;
  esac
}

set --
main=$(host_mirror Debian)
if [ -n "$main" ]; then
  echo "deb $main $suite main" >sources.list
  security=$(host_mirror Debian-Security)
  if [ -n "$security" ]; then
    echo "deb $security $suite-security main" >>sources.list
  fi
  set -- "$PWD/sources.list"
fi

# apt runs outside the new root, and reaches the mirror as the host's own apt does.
{
  apt-config dump | grep -E '^Acquire::(https?::|Check-|Force|Retries)' || true
  apt-config dump --format '%f "/etc/apt/%v";%n' Dir::Etc::netrc Dir::Etc::netrcparts
  echo 'APT::Sandbox::User "root";'
} >apt.conf

cat >dpkg.cfg <<'END'
force-unsafe-io
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*/*
path-exclude=/usr/share/man/*/*
END

cat >customize <<'END'
set -eu
cd "$1"
chroot . useradd --uid 1000 --create-home --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >etc/sudoers.d/user
chmod 440 etc/sudoers.d/user
# A sandbox is thrown away, so pip may install into it.
rm -f usr/lib/python3*/EXTERNALLY-MANAGED
printf '[user]\n\tname = sandbox\n\temail = sandbox@localhost\n' >etc/gitconfig

# Nothing of the host stays.
rm -f etc/apt/apt.conf.d/99mmdebstrap etc/resolv.conf etc/hostname
find etc/apt -type f -path '*/sources.list*' -exec sed -i -E 's|://[^/ ]*@|://|' {} +
touch etc/resolv.conf etc/hostname
printf '127.0.0.1\tlocalhost\n::1\tlocalhost\n' >etc/hosts
END

# Memory is the quickest place for dpkg's thousands of small files, where there is plenty.
mkdir work
if awk '/^MemAvailable:/ { exit $2 < 4 * 1024 * 1024 }' /proc/meminfo; then
  mount -t tmpfs -o size=2g,mode=755 tmpfs work
fi

export TMPDIR="$PWD/work"
# shellcheck disable=SC2016  # mmdebstrap gives the hook its argument.
exec mmdebstrap --mode=root --variant=apt --include="$packages" \
  --aptopt="$PWD/apt.conf" --dpkgopt="$PWD/dpkg.cfg" \
  --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr \
  --customize-hook='sh ./customize "$1"' \
  "$suite" rootfs.tar "$@"
