//! Whose a session is, and on which machine.

use super::Record;

#[derive(Debug, Clone)]
pub struct Account {
    pub uid: u32,
    pub name: Option<String>,
}

pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

impl Account {
    pub fn of(uid: u32) -> Self {
        let user = uzers::get_user_by_uid(uid);
        let name = user.map(|user| user.name().to_string_lossy().into_owned());
        Self { uid, name }
    }

    pub fn current() -> Self {
        Self::of(rustix::process::geteuid().as_raw())
    }

    pub(super) fn stamp(&self, record: &mut Record) {
        (record.uid, record.user) = (Some(self.uid), self.name.clone());
    }
}
