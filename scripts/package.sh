#!/usr/bin/env bash
# Builds a .deb and an .rpm: package.sh DIRECTORY
# It needs dpkg-deb, rpmbuild and Python 3, and installs zig, which links against an older glibc than the host's.
set -euo pipefail
umask 022
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/../tests/lab/common.sh"

mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")/.."
for tool in dpkg-deb rpmbuild; do
    command -v $tool >/dev/null || die "$tool is missing: install the packages dpkg and rpm (rpm-build on AlmaLinux)"
done
open_cache
[[ -x $cache/zig/bin/pip ]] || python3 -m venv "$cache/zig"
"$cache/zig/bin/pip" install -q --disable-pip-version-check -r deploy/package/tools.txt

# AlmaLinux 9's. A static binary would not do, as users and groups come through NSS.
glibc=2.34
target=$(uname -m)-unknown-linux-gnu
PATH=$cache/zig/bin:$PATH cargo-zigbuild zigbuild --locked --release --target "$target.$glibc"
updraft=${CARGO_TARGET_DIR:-target}/$target/release/updraft
version=$("$updraft" --version | cut -d' ' -f2)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root share=$work/root/usr/share
install -D "$updraft" "$root/usr/bin/updraft"
install -Dm644 -t "$root/usr/lib/systemd/system" deploy/systemd/updraft*.{service,timer}
install -Dm644 deploy/systemd/sysusers.conf "$root/usr/lib/sysusers.d/updraft.conf"
install -Dm644 deploy/systemd/tmpfiles.conf "$root/usr/lib/tmpfiles.d/updraft.conf"
install -d "$root/etc/updraft" "$share"/{updraft,doc/updraft}
cp -R dashboards policies deploy/{htcondor,image,openstack,prometheus} "$share/updraft"
cp -R README.md CHANGELOG.md docs "$share/doc/updraft"
cp LICENSE "$share/doc/updraft/copyright"
"$updraft" man "$share/man/man1"
gzip -9n "$share"/man/man1/*
"$updraft" completions bash | install -Dm644 /dev/stdin "$share/bash-completion/completions/updraft"
"$updraft" completions fish | install -Dm644 /dev/stdin "$share/fish/vendor_completions.d/updraft.fish"
"$updraft" completions zsh | install -Dm644 /dev/stdin "$share/zsh/site-functions/_updraft"
chmod -R u=rwX,go=rX "$root"

rpmbuild -bb --quiet deploy/package/updraft.spec --define "_topdir $work/rpm" --define "_rpmdir $out" \
    --define "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm" \
    --define "stage $root" --define "scripts $PWD/deploy/package" --define "updraft_version $version"

mv "$share/zsh/site-functions" "$share/zsh/vendor-completions"
install -Dm755 deploy/package/installed.sh "$root/DEBIAN/postinst"
install -Dm755 deploy/package/removing.sh "$root/DEBIAN/prerm"
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$(dpkg --print-architecture)/; s/@GLIBC@/$glibc/" \
    -e "s/@SIZE@/$(du -sk "$root" | cut -f1)/" deploy/package/control >"$root/DEBIAN/control"
dpkg-deb --root-owner-group --build "$root" "$out" >/dev/null
ls "$out"/updraft*"$version"*
