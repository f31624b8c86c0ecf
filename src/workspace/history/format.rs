//! The file that holds an outcome. It is postcard, written and read a change at a time.

use std::ffi::OsString;
use std::path::Path;

use cordon_text::progress;

use super::changes::Changes;
use super::outcome::{Digest, Notes, Outcome};
use crate::Error;
use crate::stored::{Format, Source};

const FORMAT: Format = Format("cordon outcome 2\n");
/// The same, without the notes.
const FORMAT_1: Format = Format("cordon outcome 1\n");

pub fn write(path: &Path, outcome: &Outcome) -> Result<(), Error> {
    FORMAT.write_with(path, |sink| {
        sink.put(&(&outcome.header, outcome.ended, outcome.crashed))?;
        for changes in [&outcome.changes, &outcome.bystanders] {
            let count = changes.count();
            sink.put(&count)?;
            progress::each("saving the changes", count, changes.iter())
                .try_for_each(|change| sink.put(&change))?;
        }
        let notes = &outcome.notes;
        sink.put(&(&outcome.staged, notes.digests.len()))?;
        for (path, digest) in notes.digests.iter() {
            sink.put(&(path.as_os_str(), digest))?;
        }
        sink.put(&(&notes.foreign, &notes.ignored_dirs, &notes.code_trees))
    })
}

pub fn read(path: &Path) -> Result<Outcome, Error> {
    let (mut source, has_notes) = match FORMAT.open(path) {
        Err(Error::Format(_)) => (FORMAT_1.open(path)?, false),
        source => (source?, true),
    };
    let _task = progress::begin("reading the changes", 0);
    let (header, ended, crashed) = source.take()?;
    Ok(Outcome {
        header,
        ended,
        crashed,
        changes: read_changes(&mut source)?,
        bystanders: read_changes(&mut source)?,
        staged: source.take()?,
        notes: match has_notes {
            true => read_notes(&mut source)?,
            false => Notes::default(),
        },
    })
}

fn read_changes(source: &mut Source<'_>) -> Result<Changes, Error> {
    let (mut changes, count) = (Changes::default(), source.take()?);
    for _ in progress::each("reading the changes", count, 0..count) {
        changes.insert(source.take()?);
    }
    Ok(changes)
}

fn read_notes(source: &mut Source<'_>) -> Result<Notes, Error> {
    let mut notes = Notes::default();
    for _ in 0..source.take::<usize>()? {
        let (path, digest): (OsString, Digest) = source.take()?;
        notes.digests.insert(&path, digest);
    }
    (notes.foreign, notes.ignored_dirs, notes.code_trees) = source.take()?;
    Ok(notes)
}
