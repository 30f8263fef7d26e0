#!/bin/sh
# enter.sh ROOT FOLDER COMMAND...: becomes process 1 of a container, inside fresh namespaces.
# The image and the home are read-only, the user is unknown to it, and there is no network.
set -eu
root=$1 folder=$2
shift 2
mkdir -p "$root/work"
mount --bind -o ro "$root" "$root"
mount --bind "$folder/work" "$root/work"
mount --bind "$folder/tmp" "$root/tmp"
mount --rbind /dev "$root/dev"
mount -t tmpfs -o size=64m shm "$root/dev/shm"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sys "$root/sys"
exec unshare --root "$root" --wd /work --setuid 54321 --setgid 54321 "$@"
