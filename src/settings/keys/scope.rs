//! The keys that say where a managed file counts, and whether it is enforced.

use crate::key::Power::Tightens;
use crate::key::Scope::ManagedOnly;
use crate::key::Shape::{Either, Flag, Integer, Set, Text};
use crate::key::{Key, Shape};

pub const TABLE: &str = "cordon.scope";
pub const USERS: &str = "cordon.scope.users";
pub const GROUPS: &str = "cordon.scope.groups";
pub const HOSTS: &str = "cordon.scope.hosts";
pub const EXPIRES: &str = "cordon.scope.expires";
pub const REPORT_ONLY: &str = "cordon.reportOnly";

const NAMES_OR_IDS: Shape = Set(&Either(&[Text, Integer(0, u32::MAX as i64)]));

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(USERS, NAMES_OR_IDS, Tightens, "This file counts only for these users, by name or uid.").scope(ManagedOnly),
    Key::new(GROUPS, NAMES_OR_IDS, Tightens, "This file counts only for members of these groups, by name or gid.").scope(ManagedOnly),
    Key::new(HOSTS, Set(&Text), Tightens, "This file counts only on machines of these names. * is a wildcard.").scope(ManagedOnly),
    Key::new(EXPIRES, Text, Tightens, "The last day on which this file counts, in UTC, or a time with its offset.").scope(ManagedOnly),
    Key::new(REPORT_ONLY, Flag, Tightens, "This file is not enforced: what it would refuse is logged, and let through.").scope(ManagedOnly),
];
