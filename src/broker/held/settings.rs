//! Holds the keys that hook managers and filters add to git's configuration.

use std::path::Path;

use cordon_workspace::git::config::Entry;
use rustix::io::Result;

use super::shadows::Holds;
use crate::journal::errno;
use crate::request::Request;

impl Request<'_> {
    /// Runs `save` on the host's own file at `path`. It is told whether keys may be held, and returns
    /// those that are.
    pub fn with_settings_apart(
        &self,
        path: &Path,
        save: impl FnOnce(bool) -> Result<Vec<Entry>>,
    ) -> Result<()> {
        let (holder, scene) = (&self.broker.holder, self.scene());
        let may_hold = holder.holds == Holds::Files
            && scene.view.place_of(path).is_none()
            && scene.view.write(path).git_control;
        let (mut shown, mut unseen) = (Vec::new(), Vec::new());
        if holder.is_active() {
            let shadows = &mut *holder.lock();
            if let Some(shadow) = shadows.all.get_mut(path) {
                // The mount is gone if somebody else has saved the file since.
                match shadow.is_stale() {
                    true => unseen = shadow.settings(),
                    false => shown = shadow.settings(),
                }
                shadow.unmount(&mut shadows.mounter).map_err(errno)?;
            }
        }
        let (mut entries, saved) = match save(may_hold) {
            Ok(entries) => (entries, Ok(())),
            Err(errno) => (shown.clone(), Err(errno)),
        };
        unseen.retain(|entry| !entries.contains(entry));
        entries.splice(..0, unseen);
        if entries.is_empty() && shown.is_empty() {
            return saved;
        }
        let shadows = &mut *holder.lock();
        let mut shadow = match shadows.all.remove(path) {
            Some(shadow) => shadow,
            None => shadows.create(scene, path).map_err(errno)?,
        };
        let held = shadow.set_settings(&entries, &mut shadows.mounter);
        shadows.all.insert(path.to_owned(), shadow);
        saved.and(held.map_err(errno))
    }
}
