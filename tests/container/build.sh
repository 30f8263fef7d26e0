#!/usr/bin/env bash
# Builds the image fpsolve-test with buildah, which needs no daemon. Unless BASE names a base image,
# it makes one from Debian's packages and the micromamba on PATH, and so needs no image registry.
set -euo pipefail
cd "$(dirname "$0")/../.."

needs=(buildah unshare)
[[ -n ${BASE:-} ]] || needs+=(debootstrap micromamba)
for tool in "${needs[@]}"; do
    command -v "$tool" >/dev/null || missing+=" $tool"
done
if [[ -n ${missing:-} || $EUID != 0 ]]; then
    echo "This needs root, and: ${needs[*]}.${missing:+ Not on PATH:$missing.}" >&2
    echo "On Debian: apt-get install buildah debootstrap util-linux" >&2
    exit 1
fi

if [[ -z ${BASE:-} ]]; then
    BASE=fpsolve-test-base
    if ! buildah inspect --type image "$BASE" &>/dev/null; then
        container=$(buildah from scratch)
        root=$(buildah mount "$container")
        debootstrap --variant=minbase --include=ca-certificates bookworm "$root" >/dev/null
        rm -rf "$root"/var/cache/apt "$root"/var/lib/apt/lists "$root"/usr/share/{doc,locale,man}
        cp "$(command -v micromamba)" "$root/usr/local/bin/"
        buildah commit --quiet --rm "$container" "$BASE"
    fi
fi

# A site that inspects TLS has certificates of its own.
trust=(${SSL_CERT_FILE:+--volume "$SSL_CERT_FILE:/etc/ssl/certs/ca-certificates.crt:ro"})
buildah bud --isolation chroot --layers "${trust[@]}" --build-arg "BASE=$BASE" \
    --file docker/Dockerfile --tag fpsolve-test .
