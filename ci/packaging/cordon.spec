# ci/package lays the files out in %%{staged}, and defines %%{cordon_version} and %%{cordon_summary}.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: cordon
Version: %{cordon_version}
Release: 1
Summary: Sandbox for coding agents and their commands
License: MIT OR Apache-2.0
Requires: ca-certificates
Suggests: bubblewrap

%description
%{cordon_summary}.

%install
cp -a %{staged}/. %{buildroot}

# The collector is the admin's to enable. One that runs is restarted, which loses no event.
%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart cordon-audit.service || :
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now cordon-audit.service cordon-policy-pull.timer || :
fi

%files
/usr/bin/*
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/cordon
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/doc/cordon
/usr/share/man/man1/*
