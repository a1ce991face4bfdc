#!/bin/sh
# Turns the files of `base`, in ./root, into ./disk, which lacks only its partition table.
# The arguments are in MiB: where the boot partition starts, where the root does, and the end.
# Run it in mount and PID namespaces of its own. Nothing is installed on the host.
set -eu
umask 022
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive
boot_start=$1 root_start=$2 disk_end=$3

# udev's scan of every device is the slowest part of an emulated boot. These are loaded without it.
boot_modules='virtio_pci virtio_blk virtio_console crc32c_generic ext4 pvpanic-mmio
  evdev button hid-generic usbhid xhci-pci'
other_modules='autofs4 overlay fuse loop virtio_net'

# Debian's cloud kernel is smaller, but has no USB.
unpack_kernel_and_grub() {
  kernel=$(apt-cache depends linux-image-amd64 | grep -o -m 1 'linux-image-[0-9].*')
  mkdir unpacked
  cd unpacked
  apt-get download -qq -o APT::Sandbox::User=root \
    "$kernel" grub-common grub-pc-bin grub-efi-amd64-bin
  dpkg --extract linux-image-*.deb kernel
  for package in grub-*.deb; do
    dpkg --extract "$package" grub
  done
}

# The host's apt fetches what the root lacks, so the root needs no network.
install_systemd() {
  mkdir -p apt/archives/partial
  apt-get install -qq --download-only --no-install-recommends -o APT::Sandbox::User=root \
    -o Dir::Cache="$PWD/apt" -o Dir::State::status="$PWD/root/var/lib/dpkg/status" \
    -o Dir::State::extended_states="$PWD/apt/states" systemd systemd-sysv udev dbus kmod
  mv apt/archives root/packages
  printf '#!/bin/sh\nexit 101\n' >root/usr/sbin/policy-rc.d
  chmod +x root/usr/sbin/policy-rc.d
  mount -t proc proc root/proc
  mount -t tmpfs tmpfs root/dev
  mknod -m 666 root/dev/null c 1 3
  mknod -m 666 root/dev/urandom c 1 9
  # The order of Pre-Depends is kept by configuring only after all are unpacked.
  chroot root sh -c 'dpkg --force-unsafe-io --force-depends --unpack /packages/*.deb &&
    dpkg --force-unsafe-io --configure --pending' >dpkg.log 2>&1 || {
    cat dpkg.log
    exit 1
  }
  umount root/proc root/dev
  rm -r root/packages root/usr/sbin/policy-rc.d
}

configure() (
  cd root/etc
  echo sandbox >hostname
  printf '127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\tsandbox\n' >hosts
  echo '/dev/vda2 / ext4 discard,noatime 0 0' >fstab
  echo LANG=C.UTF-8 | tee locale.conf >default/locale
  # Takes the place of the rule that empties /tmp.
  echo 'd /tmp 1777 root root -' >tmpfiles.d/tmp.conf
  # Tells systemd that the caches which it would rebuild at a first boot are fresh.
  touch .updated ../var/.updated
  touch ../root/.hushlogin

  mkdir -p systemd/system-generators
  for generator in ../usr/lib/systemd/system-generators/*; do
    ln -s /dev/null systemd/system-generators/"${generator##*/}"
  done
  cd systemd/system
  # The stock serial getty waits for udev to announce its port.
  ln -s /lib/systemd/system/getty@.service getty.target.wants/getty@ttyS0.service
  mkdir getty@.service.d
  printf '%s\n' '[Service]' 'Type=simple' 'ExecStart=' \
    'ExecStart=-/sbin/agetty --autologin root --noclear - linux' >getty@.service.d/login.conf
  for unit in apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
    fstrim.timer systemd-tmpfiles-clean.timer e2scrub_reap.service getty-static.service \
    ldconfig.service modprobe@.service systemd-binfmt.service systemd-firstboot.service \
    systemd-journal-catalog-update.service systemd-journal-flush.service systemd-pstore.service \
    systemd-modules-load.service systemd-random-seed.service systemd-sysusers.service \
    systemd-update-utmp.service systemd-update-utmp-runlevel.service dev-hugepages.mount \
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
    systemd-udev-trigger.service systemd-logind.service systemd-remount-fs.service \
    kmod-static-nodes.service systemd-tmpfiles-setup-dev.service proc-sys-fs-binfmt_misc.automount; do
    ln -sf /dev/null "$unit"
  done
  ln -sf /lib/systemd/system/multi-user.target default.target
)

# Copies a module, and those that it needs, to the root.
keep_module() (
  file=$(find "$all_modules" -name "$(echo "$1" | sed 's/[-_]/[-_]/g').ko")
  cp "$file" "$modules/kernel/"
  for needed in $(modinfo --field depends "$file" | tr , ' '); do
    keep_module "$needed"
  done
)

install_modules() {
  version=$(ls unpacked/kernel/lib/modules)
  all_modules=$PWD/unpacked/kernel/lib/modules/$version
  modules=root/usr/lib/modules/$version
  mkdir -p "$modules/kernel"
  cp "$all_modules"/modules.* "$modules"
  for module in $boot_modules $other_modules; do
    keep_module "$module"
  done
  depmod --basedir root "$version"
}

make_initramfs() {
  mkdir -p initramfs/modules initramfs/dev initramfs/root
  cp /bin/busybox initramfs
  order=10
  # shellcheck disable=SC2086  # It is a list.
  for file in $(modprobe --dirname root --set-version "$version" --show-depends --all $boot_modules |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    cp "$file" "initramfs/modules/$order.ko"
    order=$((order + 1))
  done
  cat >initramfs/init <<'END'
#!/busybox sh
/busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do
  /busybox insmod "$module"
done
/busybox mount -t ext4 -o discard,noatime /dev/vda2 /root
/busybox umount /dev
exec /busybox switch_root /root /sbin/init
END
  chmod +x initramfs/init
  (cd initramfs && find . | cpio --quiet --create --format=newc) >boot/initrd
}

# With its commands built in, GRUB shows no menu. It runs in the root, which has its libraries.
make_grub() {
  mv unpacked/grub root/grub
  cat >root/grub/commands <<'END'
linux /vmlinuz console=tty1 console=ttyS0,115200 quiet mitigations=off no_timer_check nokaslr cryptomgr.notests
initrd /initrd
boot
END
  grub_image i386-pc '(,msdos1)/' biosdisk >core.img
  mkdir -p boot/EFI/BOOT
  grub_image x86_64-efi / efi_gop >boot/EFI/BOOT/BOOTX64.EFI
  mv root/grub unpacked/grub
}

grub_image() {
  chroot root /grub/usr/bin/grub-mkimage --directory "/grub/usr/lib/grub/$1" --format "$1" \
    --config /grub/commands --prefix "$2" "$3" part_msdos fat linux boot
}

make_disk() {
  truncate --size "${disk_end}M" disk
  dd status=none conv=notrunc if=unpacked/grub/usr/lib/grub/i386-pc/boot.img of=disk bs=440 count=1
  dd status=none conv=notrunc if=core.img of=disk bs=512 seek=1
  cp unpacked/kernel/boot/vmlinuz-* boot/vmlinuz
  mformat -i "disk@@${boot_start}M" -T $(((root_start - boot_start) * 2048)) -h 64 -s 32 -c 8 ::
  mcopy -i "disk@@${boot_start}M" -s boot/* ::
  # Otherwise the guest would zero the inode tables, and so fill its overlay.
  mkfs.ext4 -q -F -m 0 -d root -E "offset=$((root_start << 20)),nodiscard,assume_storage_prezeroed=1" \
    disk "$((disk_end - root_start))M"
}

mkdir boot
unpack_kernel_and_grub &
unpacking=$!
install_systemd
wait "$unpacking"
install_modules
make_initramfs
make_grub
configure
make_disk
