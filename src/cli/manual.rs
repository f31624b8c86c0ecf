//! `cordon completions` and the man pages, both made from the command line's own definition.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use clap_complete::Shell;
use cordon_text::printable;

#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManPages {
    folder: PathBuf,
}

pub fn completions(args: Completions, mut cli: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics if its reader leaves.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "cordon", &mut script);
    super::terminal::print(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

pub fn man_pages(args: ManPages, cli: clap::Command) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(&args.folder)
        .and_then(|()| clap_mangen::generate_to(cli, &args.folder))
        .with_context(|| format!("cannot write to {}", printable(&args.folder)))?;
    Ok(ExitCode::SUCCESS)
}
