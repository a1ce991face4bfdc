#!/bin/sh
# Unpacks Debian's cloud kernel into ./files. It is never installed, so the host's own is untouched.
set -eu
PATH=$PATH:/usr/sbin:/sbin

for program in apt-get depmod; do
  if ! command -v "$program" >/dev/null; then
    echo "E: $program is not installed"
    exit 1
  fi
done

newest() {
  for name in linux-image-6.12-cloud-amd64 linux-image-cloud-amd64; do
    apt-cache depends "$name" 2>/dev/null | grep -o 'linux-image-[0-9][^ ]*[0-9.+-]cloud-amd64' |
      grep -vx "$name" || true
  done | head -1
}

package=$(newest)
if [ -z "$package" ]; then
  echo 'E: apt knows no cloud kernel; run "apt-get update"'
  exit 1
fi
apt-get download -o APT::Sandbox::User=root "$package"
dpkg --extract ./*.deb files
rm ./*.deb
[ -e files/lib ] || ln -s usr/lib files/lib
depmod --basedir files "$(ls files/lib/modules)"
