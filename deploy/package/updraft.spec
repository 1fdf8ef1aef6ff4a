# It packs the tree that scripts/package.sh has staged.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: updraft
Version: %{updraft_version}
Release: 1
Summary: Elastic cloud resource broker for HTCondor pools
License: Apache-2.0
Requires: ca-certificates
Requires(post): systemd
Suggests: condor

%description
updraft boots and reclaims the OpenStack VMs of a shared HTCondor pool, keeps
each group's jobs on the machines that it may use, and preempts softly.

%install
mkdir -p %{buildroot}
cp -a %{stage}/. %{buildroot}

%post -f %{scripts}/installed.sh

%preun -f %{scripts}/removing.sh

%files
%defattr(-,root,root)
%dir /etc/updraft
/usr/bin/updraft
/usr/lib/systemd/system/updraft*
/usr/lib/sysusers.d/updraft.conf
/usr/lib/tmpfiles.d/updraft.conf
/usr/share/updraft
/usr/share/bash-completion/completions/updraft
/usr/share/fish/vendor_completions.d/updraft.fish
/usr/share/zsh/site-functions/_updraft
%doc /usr/share/doc/updraft
%doc /usr/share/man/man1/updraft*
