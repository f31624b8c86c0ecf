//! `cordon shell`: the user's own shell, confined, with a marked prompt and questions.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use super::flags::PolicyFlags;
use super::run;

/// Holds the shell's start-up script, which would crowd the logged command line.
const SCRIPT: &str = "CORDON_SHELL_RC";

/// Each script reads the user's own first. Themes set the prompt anew each time, so the mark is
/// put back each time. The user's history file is hidden, and this session keeps none.
const BASH: &str = r#"unset CORDON_SHELL_RC
[ -r ~/.bashrc ] && . ~/.bashrc
unset HISTFILE
__cordon_mark() { case $PS1 in *'(cordon) '*) ;; *) PS1="(cordon) $PS1" ;; esac; }
if [ "${#PROMPT_COMMAND[@]}" -gt 1 ]; then PROMPT_COMMAND+=(__cordon_mark)
else PROMPT_COMMAND="$PROMPT_COMMAND
__cordon_mark"; fi
"#;
const ZSH: &str = r#"unset CORDON_SHELL_RC
ZDOTDIR=$CORDON_ZDOTDIR; unset CORDON_ZDOTDIR
[[ -r $ZDOTDIR/.zshenv ]] && . $ZDOTDIR/.zshenv
[[ -r $ZDOTDIR/.zshrc ]] && . $ZDOTDIR/.zshrc
unset HISTFILE
__cordon_mark() { [[ $PS1 == *'(cordon) '* ]] || PS1="(cordon) $PS1" }
precmd_functions+=(__cordon_mark)
"#;
const FISH: &str = "set -e CORDON_SHELL_RC
functions -c fish_prompt __cordon_prompt
function fish_prompt; set -l lines (__cordon_prompt); printf '(cordon) '; string join \\n -- $lines; end
";
const POSIX: &str = r#"unset CORDON_SHELL_RC
ENV=$CORDON_ENV; unset CORDON_ENV
[ -r "$ENV" ] && . "$ENV"
PS1="(cordon) $PS1"
"#;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    let shell = shell.unwrap_or_else(run::shell);
    let name = Path::new(&shell).file_name().unwrap_or_default();
    // These run in the sandbox, so the files are made in its own temporary folder.
    let (script, start) = match name.to_str() {
        Some("bash") => (
            BASH,
            r#"f=$(mktemp) && printf %s "$CORDON_SHELL_RC" >"$f" && exec "$0" --rcfile "$f""#,
        ),
        Some("zsh") => (
            ZSH,
            r#"d=$(mktemp -d) && printf %s "$CORDON_SHELL_RC" >"$d/.zshrc" && CORDON_ZDOTDIR=${ZDOTDIR:-$HOME} ZDOTDIR=$d exec "$0""#,
        ),
        Some("fish") => (FISH, r#"exec "$0" --private -C "$CORDON_SHELL_RC""#),
        _ => (
            POSIX,
            r#"f=$(mktemp) && printf %s "$CORDON_SHELL_RC" >"$f" && CORDON_ENV=$ENV ENV=$f exec "$0""#,
        ),
    };
    let argv: [OsString; 4] = ["sh".into(), "-c".into(), start.into(), shell];
    run::confine(
        args.policy,
        &Default::default(),
        true,
        argv.into(),
        &[(SCRIPT, script)],
    )
}
