//! Opens a sample of each stored format, all from one session in `/srv/project`:
//! `echo new > edited; rm removed; git init --bare r; git -C r config core.editor ed`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::history::{Content, History};
use super::journal::record::Recorded;
use super::quarantine::Quarantine;
use super::scrub::watched;
use super::{Error, held, survey};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/fixtures/workspace-v1")
        .join(name)
}

#[test]
fn a_journal_of_version_1_opens() {
    let recorded = Recorded::read(&sample("journal")).unwrap().unwrap();
    assert_eq!(recorded.header.root, Path::new("/srv/project"));
    let state = |path: &str| recorded.before.get(Path::new(path)).unwrap().state;
    assert_eq!(state("/srv/project/removed").unwrap().size, 4);
    assert_eq!(state("/srv/project/r/config"), None);
}

#[test]
fn a_journal_cut_at_any_byte_gives_the_records_before_the_cut() {
    let bytes = std::fs::read(sample("journal")).unwrap();
    let whole = Recorded::read(&sample("journal")).unwrap().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut has_begun = false;
    for length in 0..=bytes.len() {
        std::fs::write(file.path(), &bytes[..length]).unwrap();
        let cut = Recorded::read(file.path()).unwrap();
        assert!(cut.is_some() || !has_begun);
        has_begun = cut.is_some();
        for (path, before) in cut.iter().flat_map(|cut| cut.before.iter()) {
            assert!(whole.before.get(&path).is_none_or(|last| last == before));
        }
    }
    assert!(has_begun);
}

#[test]
fn a_later_version_is_refused_and_not_taken_for_an_empty_journal() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), "cordon journal 3\n").unwrap();
    assert!(matches!(Recorded::read(file.path()), Err(Error::Format(_))));
}

#[test]
fn a_history_of_version_1_opens() {
    let past = History::new(&sample("")).find(None).unwrap().unwrap();
    let change = past
        .outcome
        .change_at(Path::new("/srv/project/edited"))
        .unwrap();
    assert_eq!(change.content, Content::Saved);
    let old = past.old_content(&mut past.tree(), &change).unwrap();
    assert_eq!(std::io::read_to_string(old).unwrap(), "old\n");
}

/// From `echo new > edited; rm removed; touch node_modules/m`, and an undo of that.
#[test]
fn a_journal_and_a_history_of_version_2_open() {
    let store = sample("../workspace-v2");
    let recorded = Recorded::read(&store.join("journal")).unwrap().unwrap();
    assert_eq!(
        recorded.ignored_dirs,
        [Path::new("/srv/project/node_modules")]
    );
    assert!(recorded.closed.contains_key("/srv/project/edited".as_ref()));
    let history = History::new(&store);
    let sessions: Vec<_> = history.sessions().unwrap().map(Result::unwrap).collect();
    assert!(
        sessions[0]
            .outcome
            .header
            .command
            .starts_with("cordon undo")
    );
    let notes = &sessions[1].outcome.notes;
    assert_eq!((notes.digests.len(), notes.code_trees.len()), (1, 1));
}

#[test]
fn a_quarantine_of_version_1_opens() {
    let items = Quarantine::new(&sample("")).list().unwrap();
    assert_eq!(items[0].path, Path::new("/srv/project/r/config"));
    assert_eq!(items[0].why, "core.editor can make git run a program");
}

/// From `echo new > .git/hooks/pre-commit`, and from that session while it ran.
#[test]
fn a_held_item_and_a_shadows_note_open() {
    let state = sample("../held-v1");
    // Its index is a link to the held path, which has no place in a checkout.
    let copy = tempfile::tempdir().unwrap();
    let link = copy
        .path()
        .join("held-1/4f3f91f6b0b47e3bebd44da0bf365177.0a19b2db");
    std::fs::create_dir(link.parent().unwrap()).unwrap();
    symlink("/srv/project/.git/hooks/pre-commit", link).unwrap();
    symlink(state.join("workspaces"), copy.path().join("workspaces")).unwrap();
    let items = held::in_effect(copy.path(), &["/srv/project".into()]);
    assert_eq!(
        items[0].path,
        Path::new("/srv/project/.git/hooks/pre-commit")
    );
    assert_eq!(items[0].held.as_ref().unwrap().change, held::Change::Write);
    let note: held::shadow::Note = held::shadow::FORMAT.read(&state.join("note")).unwrap();
    assert_eq!(note.path, Path::new("/srv/project/.git/hooks"));
}

#[test]
fn a_survey_of_version_1_opens() {
    let remembered: survey::Remembered = survey::FORMAT.read(&sample("survey")).unwrap();
    assert_eq!(remembered.armed, [Path::new("/srv/project/shipped")]);
}

/// From `git remote add origin later` in `/srv/project`.
#[test]
fn a_list_of_watched_paths_of_version_1_opens() {
    let affected =
        |path: &str| watched::affected(&sample(""), |step| step == Path::new(path)).unwrap();
    assert_eq!(affected("/srv/project/later"), [Path::new("/srv/project")]);
    assert!(affected("/srv/project/other").is_empty());
}
