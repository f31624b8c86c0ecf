//! The brokered calls, with their many spellings reduced to one each.

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, Timestamps, XattrFlags};

/// A path, and the caller's descriptor (or `AT_FDCWD`) that it starts from if it is relative.
pub struct Name {
    pub base: i32,
    pub path: Vec<u8>,
}

/// The file that a call is about.
pub enum Subject {
    Named {
        name: Name,
        follow: bool,
    },
    /// An empty path with `AT_EMPTY_PATH`, where an `O_PATH` descriptor will do.
    Base(i32),
    /// The `f…` form of a call, where it will not.
    Open(i32),
}

pub enum Node {
    Directory(Mode),
    Symlink(Vec<u8>),
    Special(FileType, Mode),
}

pub enum Alteration {
    Mode(Mode),
    /// A user and a group, each `u32::MAX` to leave it.
    Owner(u32, u32),
    Times(Timestamps),
    SetAttribute {
        key: Vec<u8>,
        value: Vec<u8>,
        flags: XattrFlags,
    },
    RemoveAttribute(Vec<u8>),
    Flags {
        request: u32,
        value: Vec<u8>,
    },
    Length(u64),
}

pub enum Call {
    Open {
        name: Name,
        flags: OFlags,
        mode: Mode,
    },
    Make {
        name: Name,
        node: Node,
    },
    Remove {
        name: Name,
        flags: AtFlags,
    },
    Rename {
        from: Name,
        to: Name,
        flags: RenameFlags,
    },
    Link {
        from: Subject,
        to: Name,
    },
    Alter {
        subject: Subject,
        change: Alteration,
    },
    /// Where the broker could not get at a socket that the caller had made.
    Socket {
        family: u16,
        kind: u32,
    },
    Bind {
        socket: i32,
        address: Vec<u8>,
    },
    Connect {
        socket: i32,
        address: Vec<u8>,
    },
    Listen {
        socket: i32,
        backlog: i32,
    },
    TakeTerminal {
        group: i32,
    },
    Kill {
        target: i32,
        signal: i32,
    },
    SignalOne {
        target: i32,
    },
    /// A program is starting.
    Begin,
    /// A mapping that alone is past the limit on memory.
    Oversize,
    /// A call that the kernel would end with success before looking at its path.
    Nothing,
}

impl Call {
    pub fn operation(&self) -> &'static str {
        match self {
            Self::Open { .. } => "open",
            Self::Make {
                node: Node::Directory(_),
                ..
            } => "mkdir",
            Self::Make {
                node: Node::Symlink(_),
                ..
            } => "symlink",
            Self::Make { .. } => "mknod",
            Self::Remove { flags, .. } if flags.contains(AtFlags::REMOVEDIR) => "rmdir",
            Self::Remove { .. } => "unlink",
            Self::Rename { .. } => "rename",
            Self::Link { .. } => "link",
            Self::Alter { change, .. } => match change {
                Alteration::Mode(_) => "chmod",
                Alteration::Owner(..) => "chown",
                Alteration::Times(_) => "utime",
                Alteration::SetAttribute { .. } => "setxattr",
                Alteration::RemoveAttribute(_) => "removexattr",
                Alteration::Flags { .. } => "chattr",
                Alteration::Length(_) => "truncate",
            },
            Self::Socket { .. } => "socket",
            Self::Bind { .. } => "bind",
            Self::Connect { .. } => "connect",
            Self::Listen { .. } => "listen",
            Self::TakeTerminal { .. } => "tcsetpgrp",
            Self::Kill { .. } | Self::SignalOne { .. } => "kill",
            Self::Oversize => "mmap",
            Self::Begin | Self::Nothing => "",
        }
    }
}
