//! Unix sockets with a path: the session's own are reachable, and the host's only by a rule.

use std::os::fd::OwnedFd;
use std::path::Path;

use bstr::ByteSlice;
use cordon_audit::{Event, Kind};
use cordon_policy::{Backing, Decision, Layer, Rule};
use cordon_sys::errno_of;
use cordon_workspace::Intent;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType, netlink};

use super::call::{Name, Subject};
use super::host::Host;
use super::object::Object;
use super::request::{Reply, Request};
use super::{connection, entries};

const FAMILY: [u8; 2] = (libc::AF_UNIX as u16).to_ne_bytes();

/// The path in a `sockaddr_un`; `None` for any other address, an abstract one included.
pub fn name_in(address: &[u8]) -> Option<Name> {
    let path = address.strip_prefix(&FAMILY)?.split_str("\0").next()?;
    let is_valid = !path.is_empty() && address.len() <= size_of::<libc::sockaddr_un>();
    is_valid.then(|| Name {
        base: libc::AT_FDCWD,
        path: path.to_vec(),
    })
}

pub fn bind(request: &Request<'_>, socket: &OwnedFd, name: &Name) -> Result<Reply> {
    let _held = request.hold_names()?;
    let entry = entries::vacancy(request, name, FileType::Socket).map_err(|errno| {
        if errno == Errno::EXIST {
            Errno::ADDRINUSE
        } else {
            errno
        }
    })?;
    request.permit_creation(&entry, FileType::Socket)?;
    let intent = Intent::Create(&entry.path);
    if !request.is_claim(&entry.path) {
        return request.recorded(intent, || Ok(Reply::Resume));
    }
    // A claim is made on a node that exists. No command can redirect the folders on this path.
    let (address, _umask) = (SocketAddrUnix::new(&entry.path)?, request.adopt_umask()?);
    request.recorded(intent, || rustix::net::bind(socket, &address))?;
    Ok(Reply::Done)
}

pub fn connect(request: &Request<'_>, socket: &OwnedFd, name: &Name) -> Result<()> {
    let mut unseen = request.broker.unseen_sockets.iter();
    let unseen = unseen.find(|path| path.as_encoded_bytes() == name.path);
    let name = Name {
        base: name.base,
        path: name.path.clone(),
    };
    let found = request.object(&Subject::Named { name, follow: true });
    if let (Err(Errno::NOENT), Some(path)) = (&found, unseen) {
        report_unreachable(request, path.as_ref());
    }
    let object = found?;
    request.permit_read(&object)?;
    if object.kind() != FileType::Socket {
        return Err(Errno::CONNREFUSED);
    }
    let view = &request.broker.view;
    let is_private = view
        .place_of(&object.path)
        .is_some_and(|place| place.backing == Backing::Temporary);
    let mut grants = request.broker.unix_sockets.iter();
    if let Some((_, rule)) =
        grants.find(|(granted, _)| !is_private && object.path.starts_with(granted))
    {
        // The only built-in grant is the agent's line to its supervisor.
        if rule.origin.layer != Layer::Default {
            request.report(Event {
                path: Some(object.path.clone()),
                ..Event::new(Kind::Network, Decision::Allow, rule.clone())
            });
        }
    } else if !is_private && !is_bound_here(request, &object)? {
        report_unreachable(request, &object.path);
        // It may be one that an earlier run left, which a server removes only if it is "refused".
        return Err(if view.write(&object.path).allowed {
            Errno::CONNREFUSED
        } else {
            Errno::ACCESS
        });
    }
    connection::complete(
        request,
        socket,
        &[&FAMILY, object.handle().as_bytes()].concat(),
    )
}

fn report_unreachable(request: &Request<'_>, socket: &Path) {
    let rule = Rule::built_in("default", "the host's Unix sockets are unreachable");
    request.report(Event {
        path: Some(socket.into()),
        remedy: Some("add the path to sandbox.network.allowUnixSockets".to_owned()),
        ..Event::new(Kind::Network, Decision::Deny, rule)
    });
}

/// Whether a socket of this network namespace is bound to the file. See `sock_diag(7)`.
fn is_bound_here(request: &Request<'_>, object: &Object) -> Result<bool> {
    // On the host's own network, only the session's servers count.
    let own = request
        .broker
        .host
        .as_ref()
        .map(Host::servers)
        .transpose()?;
    let bound = bound_files(own.as_deref())?;
    let has =
        |major: u32, minor: u32| bound.contains(&(object.stat.st_ino as u32, major << 20 | minor));
    if has(
        rustix::fs::major(object.stat.st_dev),
        rustix::fs::minor(object.stat.st_dev),
    ) {
        return Ok(true);
    }
    // On btrfs and overlayfs, `stat` gives another device than the file system's own.
    let mount =
        rustix::fs::statx(&object.fd, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id;
    let table = rustix::fs::openat(
        &request.broker.proc,
        c"self/mountinfo",
        OFlags::RDONLY,
        Mode::empty(),
    )?;
    let mut lines = Vec::new();
    std::io::Read::read_to_end(&mut std::fs::File::from(table), &mut lines)
        .map_err(|error| errno_of(&error))?;
    let device = lines.lines().find_map(|line| {
        let mut fields = line
            .fields()
            .map(|field| field.to_str().unwrap_or_default());
        (fields.next()?.parse() == Ok(mount)).then_some(())?;
        let (major, minor) = fields.nth(1)?.split_once(':')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    });
    Ok(device.is_some_and(|(major, minor)| has(major, minor)))
}

/// The inode and device of each file that a socket of this network namespace is bound to. `among`
/// narrows those down by the sockets' own inode numbers.
fn bound_files(among: Option<&[u32]>) -> Result<Vec<(u32, u32)>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const UDIAG_SHOW_VFS: u32 = 2;
    const UNIX_DIAG_VFS: u16 = 1;
    /// `nlmsghdr` and `unix_diag_msg`, after which the attributes start.
    const HEADERS: usize = 32;
    const SOCKET_INODE: usize = 20;

    let mut query = Vec::with_capacity(40);
    query.extend(40u32.to_ne_bytes());
    query.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    query.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    query.extend([0; 8]);
    // `unix_diag_req`: the family; every state; no one inode; what to show; no cookie.
    query.extend([libc::AF_UNIX as u8, 0, 0, 0]);
    query.extend(
        [u32::MAX, 0, UDIAG_SHOW_VFS, 0, 0]
            .map(u32::to_ne_bytes)
            .as_flattened(),
    );

    let diag = rustix::net::socket(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        Some(netlink::SOCK_DIAG),
    )?;
    rustix::net::send(&diag, &query, SendFlags::empty())?;
    let word = |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let half = |bytes: &[u8], at: usize| Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let mut files = Vec::new();
    let mut buffer = vec![0; 32 << 10];
    loop {
        let (count, _) = rustix::net::recv(&diag, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..count];
        while let Some(length) = word(rest, 0) {
            // The end of the list, or an error: a kernel without `unix_diag` vouches for nothing.
            if half(rest, 4) != Some(SOCK_DIAG_BY_FAMILY) {
                return Ok(files);
            }
            let message;
            (message, rest) = rest
                .split_at_checked((length as usize).max(HEADERS))
                .ok_or(Errno::IO)?;
            // The kernel puts the attributes in order, and this is the first that was asked for.
            let counts =
                |own: &[u32]| word(message, SOCKET_INODE).is_some_and(|inode| own.contains(&inode));
            if half(message, HEADERS + 2) == Some(UNIX_DIAG_VFS) && among.is_none_or(counts) {
                files.extend(word(message, HEADERS + 4).zip(word(message, HEADERS + 8)));
            }
        }
    }
}
