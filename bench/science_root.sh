#!/bin/sh
# Builds a Debian root with compilers and scientific Python as ./root, from the host's mirror.
# The arguments are further packages. Run it in mount and PID namespaces of its own.
set -eu
umask 022
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin

packages="g++ gfortran make cmake git patch curl ca-certificates procps tzdata libopenblas-dev
  python3 python-is-python3 python3-dev python3-pip python3-pytest python3-hypothesis cython3
  python3-numpy python3-scipy python3-pandas python3-matplotlib python3-h5py $*"

# shellcheck disable=SC2016  # apt expands it.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
case $mirror in
  '')
    echo "E: the host's apt knows no Debian mirror; run apt-get update" >&2
    exit 1
    ;;
  mirror+file:*)
    list=${mirror#mirror+file:}
    mirror=$(awk '/^[a-z]/ { print $1; exit }' "${list%/}")
    ;;
esac
echo "deb $mirror bookworm main" >sources.list

# apt runs outside the new root, and reaches the mirror as the host's own apt does.
{
  apt-config dump | grep -E '^Acquire::(https?::|Check-|Force|Retries)' || true
  apt-config dump --format '%f "/etc/apt/%v";%n' Dir::Etc::netrc Dir::Etc::netrcparts
  echo 'APT::Sandbox::User "root";'
} >apt.conf

mmdebstrap --mode=root --variant=apt --include="$(echo "$packages" | tr -s ' \n' ,)" \
  --aptopt="$PWD/apt.conf" --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*/*' \
  --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr bookworm root "$PWD/sources.list"

# Nothing of the host stays.
rm -f root/etc/apt/apt.conf.d/99mmdebstrap root/etc/resolv.conf root/etc/hostname
find root/etc/apt -type f -path '*/sources.list*' -delete
find root/dev -mindepth 1 -delete
