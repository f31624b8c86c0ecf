//! Whom the policy is made for, on which machine and when: what a scope is compared with.
//!
//! The kernel gives the uid, the host name and the time, and the system's databases give the rest.
//! No variable takes part, and neither do the process's own groups, which a user can shed.

use cordon_policy::network::wildcard;
use jiff::Timestamp;
use uzers::User;

use super::document::Node;

/// The default is this process, now. Anything else is for questions, and nothing runs under it.
#[derive(Debug, Clone, Default)]
pub struct Audience {
    pub user: Which,
    /// In place of those that the database gives the user.
    pub groups: Option<Vec<String>>,
    pub host: Which,
    pub time: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub enum Which {
    #[default]
    Actual,
    Any,
    Named(String),
}

/// Whether a list names the audience, or why that cannot be told.
pub(super) type Answer = Result<bool, String>;

impl Audience {
    /// For judging a file that is meant for other machines and users.
    pub fn everyone() -> Self {
        Self {
            host: Which::Any,
            ..Self::this_machine()
        }
    }

    /// For work that is done on behalf of all the machine's users.
    pub fn this_machine() -> Self {
        Self {
            user: Which::Any,
            ..Self::default()
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.time.unwrap_or_else(Timestamp::now)
    }

    pub(super) fn is_among_users(&self, users: &[Node]) -> Answer {
        let mut users = users.iter().map(written);
        let uid = match &self.user {
            Which::Any => return Ok(true),
            Which::Actual => own_uid()?,
            Which::Named(name) => match uid_of(name) {
                Some(uid) => uid,
                None => return Ok(users.any(|user| user == *name)),
            },
        };
        if users.clone().any(|user| uid_of(&user) == Some(uid)) {
            return Ok(true);
        }
        // A directory service that is down knows no name, and that must not read as "another user".
        match users.all(|user| user.parse::<u32>().is_ok()) {
            true => Ok(false),
            false => account(uid).map(|_| false),
        }
    }

    pub(super) fn is_in_groups(&self, groups: &[Node]) -> Answer {
        let (entries, groups) = (groups, Vec::from_iter(groups.iter().map(written)));
        if let Some(own) = &self.groups {
            let is_same =
                |a: &str, b: &str| a == b || gid_of(a).is_some_and(|a| Some(a) == gid_of(b));
            return Ok(groups.iter().any(|a| own.iter().any(|b| is_same(a, b))));
        }
        let user = account(match &self.user {
            Which::Any => return Ok(true),
            Which::Actual => own_uid()?,
            Which::Named(name) => uid_of(name).ok_or_else(|| {
                format!("there is no user \"{name}\" here, so give the groups too")
            })?,
        })?;
        let primary = user.primary_group_id();
        let own = uzers::get_user_groups(user.name(), primary);
        let own = own.ok_or("the user's groups cannot be listed")?;
        let is_own = |gid| gid == primary || own.iter().any(|group| group.gid() == gid);
        if groups.iter().filter_map(|name| gid_of(name)).any(is_own) {
            return Ok(true);
        }
        match unknown_group(entries) {
            Some(name) => Err(format!("the group database has no group \"{name}\"")),
            None => Ok(false),
        }
    }

    pub(super) fn is_on_hosts(&self, hosts: &[Node]) -> Answer {
        let plain = |name: &str| name.trim().trim_end_matches('.').to_ascii_lowercase();
        let name = plain(&match &self.host {
            Which::Any => return Ok(true),
            Which::Actual => check_namespace().map(|()| cordon_audit::host_name())?,
            Which::Named(name) => name.clone(),
        });
        let short = name.split('.').next().unwrap_or(&name);
        let mut hosts = hosts.iter().map(|host| plain(&written(host)));
        let is_this = |host: String| wildcard(&host, &name) || wildcard(&host, short);
        if hosts.clone().any(is_this) {
            return Ok(true);
        }
        // Many systems give the kernel the first label alone.
        match hosts.find(|host| short == name && may_start_with(host, short)) {
            Some(host) => Err(format!(
                "the host name \"{name}\" has no domain to compare with \"{host}\""
            )),
            None => Ok(false),
        }
    }
}

/// Whether `pattern` has a domain, and could match a name whose first label is `label`.
fn may_start_with(pattern: &str, label: &str) -> bool {
    pattern
        .split_once('.')
        .is_some_and(|(first, _)| match first.split_once('*') {
            Some((start, _)) => label.starts_with(start),
            None => label == first,
        })
}

/// The first entry that no machine could be called.
pub(super) fn impossible_host(hosts: &[Node]) -> Option<String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_.*".contains(c);
    let mut hosts = hosts.iter().map(written);
    hosts.find(|host| host.starts_with('.') || !host.chars().all(fits))
}

/// The first name that this machine's database lacks.
pub(super) fn unknown_user(users: &[Node]) -> Option<String> {
    let mut users = users.iter().map(written);
    users.find(|name| uid_of(name).is_none())
}

pub(super) fn unknown_group(groups: &[Node]) -> Option<String> {
    let mut groups = groups.iter().map(written);
    groups.find(|name| gid_of(name).and_then(uzers::get_group_by_gid).is_none())
}

fn written(entry: &Node) -> String {
    entry.to_string().trim().to_owned()
}

fn uid_of(user: &str) -> Option<u32> {
    let by_name = || Some(uzers::get_user_by_name(user)?.uid());
    user.parse().ok().or_else(by_name)
}

fn gid_of(group: &str) -> Option<u32> {
    let by_name = || Some(uzers::get_group_by_name(group)?.gid());
    group.parse().ok().or_else(by_name)
}

fn account(uid: u32) -> Result<User, String> {
    uzers::get_user_by_uid(uid).ok_or_else(|| format!("the user database has no uid {uid}"))
}

fn own_uid() -> Result<u32, String> {
    check_namespace().map(|()| uzers::get_current_uid())
}

/// Whoever makes a user namespace chooses the ids in it, and may name the host. Only root can map
/// every id to itself.
fn check_namespace() -> Result<(), String> {
    let is_the_machines = match std::fs::read_to_string("/proc/self/uid_map") {
        Ok(map) => map.split_whitespace().eq(["0", "0", "4294967295"]),
        // A kernel without user namespaces has no such file.
        Err(_) => cfg!(target_os = "macos") || std::path::Path::new("/proc/self/status").exists(),
    };
    match is_the_machines {
        true => Ok(()),
        false => Err("this is a user namespace, whose maker chooses its ids and host name".into()),
    }
}
