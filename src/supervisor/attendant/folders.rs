//! Asks about a write that no rule allows, and works out the rules that a yes adds.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use cordon_audit::{Event, Record};
use cordon_files::resolve;
use cordon_gateway::{ApprovalRequest, Approver};
use cordon_policy::{Effect, FileRule, FileRules};
use cordon_protocol::Channel;
use cordon_protocol::approval::{Answer, Subject};
use cordon_protocol::broker::Widening;
use cordon_protocol::net::Caller;
use cordon_settings::learn::Folders;
use cordon_settings::{self as settings, Places};
use cordon_text::printable;

use crate::Context;
use crate::approvals::{Approvals, folder_layer};
use crate::noise::Noise;

/// Numbers for the lists of added rules, far from those that the layers have.
static NEXT_LIST: AtomicU32 = AtomicU32::new(u32::MAX / 2);

/// Sends the broker a [`Widening`] if the user agrees.
pub fn ask(
    context: &Context,
    approvals: &Approvals,
    refusal: Event,
    broker: &Channel,
) -> Option<()> {
    let (noise, record) = (Noise::new(context, &[]), Record::new(refusal.clone()));
    if noise.is_harmless(&record) || noise.is_ignored(&record) {
        return None;
    }
    let (cwd, workspace) = (context.cwd.clone(), context.workspace.clone());
    let places = Places::from_environment(cwd, workspace, context.env.clone())?;
    let path = refusal.path.as_deref()?;
    let makes_it = refusal.operation.as_deref() == Some("mkdir");
    let folder = folder_to_grant(context, &places, path, makes_it)?;
    let request = ApprovalRequest {
        subject: Subject::Folder {
            path: folder.to_str()?.to_owned(),
        },
        caller: refusal
            .pid
            .zip(refusal.process)
            .map(|(pid, process)| Caller {
                pid,
                process,
                command_id: None,
            }),
        rule: refusal.rule,
        longest: Answer::Always,
        call: None,
    };
    let approval = approvals.ask(request).blocking_recv().ok()?.ok()?;
    let grant = if approval.lasts == Answer::Once {
        path
    } else {
        folder
    };

    let (before, _) = settings::build(Vec::new(), &places).ok()?;
    let after = rules_with(grant, &places)?;
    let lists = NEXT_LIST.fetch_add(2, Ordering::Relaxed);
    let is_new = |rule: &&FileRule| {
        let mut old = before.files.as_added();
        !old.any(|old| (old.effect, &old.pattern) == (rule.effect, &rule.pattern))
    };
    let rules = after.as_added().filter(is_new).map(|rule| FileRule {
        list: lists + u32::from(rule.effect == Effect::GitControl),
        ..rule.clone()
    });
    let tree = nearest_folder(grant)?;
    let widening = Widening {
        grant: grant.into(),
        tree: tree.into(),
        rules: rules.collect(),
    };
    broker
        .send(&widening, &[File::open(tree).ok()?.as_fd()])
        .ok()
}

/// What to make writable for the sake of `path`, if that would let it be written.
pub fn folder_to_grant<'a>(
    context: &Context,
    places: &Places,
    path: &'a Path,
    makes_it: bool,
) -> Option<&'a Path> {
    let folder = choose(context, places, path, makes_it || path.is_dir())?;
    // It may be a name that is protected in every writable folder.
    rules_with(folder, places)?
        .write(path)
        .allowed
        .then_some(folder)
}

/// The folder that holds a file, if `cordon policy learn` could propose it, or else the path alone.
fn choose<'a>(
    context: &Context,
    places: &Places,
    path: &'a Path,
    is_folder: bool,
) -> Option<&'a Path> {
    let search_path = context
        .variable("PATH")
        .into_iter()
        .flat_map(std::env::split_paths);
    let search_path: Vec<PathBuf> = search_path
        .filter(|dir| dir.is_absolute())
        .map(|dir| resolve(&dir))
        .collect();
    let folders = Folders::new(&context.policy.files, places, &search_path);
    let narrowest = context.policy.path_to_grant(path)?;
    let is_fit = |candidate: &&Path| {
        !folders.is_wide(candidate)
            && !folders.holds_programs(candidate)
            && candidate.to_str() == Some(&printable(candidate))
            && resolve(candidate) == *candidate
    };
    let candidates = path.parent().filter(|_| !is_folder).into_iter();
    let chosen = candidates.chain([narrowest]).find(is_fit)?;
    // A yes would not help where the user could not write either.
    let may_write = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    (may_write(path) || may_write(nearest_folder(path.parent()?)?)).then_some(chosen)
}

/// The default rules with `path` writable, and so with the guards that a writable tree gets.
fn rules_with(path: &Path, places: &Places) -> Option<FileRules> {
    let layer = folder_layer("approval", path.to_str()?, places).ok()?;
    Some(settings::build(vec![layer], places).ok()?.0.files)
}

fn nearest_folder(path: &Path) -> Option<&Path> {
    let is_folder = |path: &&Path| path.symlink_metadata().is_ok_and(|it| it.is_dir());
    path.ancestors().find(is_folder)
}
