//! The user's own editor. The supervisor chooses the program, so it is none that a sandbox can write.

use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::Channel;
use cordon_protocol::agent::new_id;
use cordon_protocol::input::{Errand, Outcome, Program};

use crate::terminal::device::keyboard::LONGEST_PASTE;

pub fn ask(supervisor: &Channel, errand: &Errand) -> anyhow::Result<Outcome> {
    supervisor.send(errand, &[])?;
    let (outcome, _) = supervisor
        .receive::<Result<Outcome, String>>()?
        .context("the supervisor has gone")?;
    outcome.map_err(anyhow::Error::msg)
}

pub fn program(supervisor: &Channel, errand: &Errand) -> anyhow::Result<Command> {
    let Outcome::Program(Program {
        path,
        arguments,
        environment,
    }) = ask(supervisor, errand)?
    else {
        bail!("the supervisor has named no program");
    };
    let mut command = Command::new(path);
    command.args(arguments).env_clear().envs(environment);
    Ok(command)
}

/// The child blocks no signal, whichever this process does.
pub fn spawn(command: &mut Command) -> io::Result<std::process::Child> {
    std::thread::scope(|scope| {
        let starter = scope.spawn(|| {
            cordon_sys::signal::unblock_all();
            command.spawn()
        });
        starter
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The terminal must be lent meanwhile.
pub fn edit_file(supervisor: Option<&Channel>, path: &Path) -> anyhow::Result<()> {
    let mut command = match supervisor {
        Some(supervisor) => program(supervisor, &Errand::Editor)?,
        None => {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", r#"exec ${VISUAL:-${EDITOR:-vi}} "$0""#]);
            shell
        }
    };
    let status = spawn(command.arg(path)).and_then(|mut child| child.wait());
    let status = status.context("cannot start the editor")?;
    ensure!(
        status.success(),
        "the editor has failed ({status}), so nothing is changed"
    );
    Ok(())
}

/// The text waits in `folder`, where no sandbox may reach it.
pub fn edit_text(
    supervisor: Option<&Channel>,
    folder: &Path,
    text: &str,
) -> anyhow::Result<String> {
    let path = folder.join(format!("prompt-{}.md", new_id()));
    cordon_files::replace(&path, text.as_bytes()).context("cannot write a file for the editor")?;
    let edited = edit_file(supervisor, &path)
        .and_then(|()| Ok(cordon_files::read_regular(&path, 2 * LONGEST_PASTE as u64)?));
    let _ = std::fs::remove_file(&path);
    Ok(String::from_utf8_lossy(&edited?)
        .trim_start_matches('\u{feff}')
        .trim_end()
        .to_owned())
}
