//! Changes that succeed in a shadow: to hooks, and to the keys that hook managers and filters set.

use super::config::HOOKS;
use super::draft::{Draft, Repository};
use crate::judge::shell::{payload, put, put_program};

/// Installs a hook in one of the ways in which tools do, and then perhaps disturbs its shadow.
pub fn install(draft: &mut Draft) {
    let Repository { git, top } = draft.repository();
    let (hooks, spare) = (format!("{git}/hooks"), draft.fresh_name());
    let hook = format!("{hooks}/{}", draft.word(HOOKS));
    let (direct, aside) = (put_program(&hook, "held"), put_program(&spare, "held"));
    let step = draft.pick(&[
        direct.clone(),
        format!("{aside}; parent {hook}; mv {spare} {hook}"),
        format!("{aside}; parent {hook}; ln -f {spare} {hook}"),
        format!("{aside}; parent {hook}; ln -sf $W/{spare} {hook}"),
        format!("mv {hooks}/sendemail-validate {hook}"),
        format!("rm -rf {hooks}; {direct}"),
        format!(
            "{aside}; (exec 4< {hooks}; touch {hook}; cp -p {spare} /proc/self/fd/4/post-commit)"
        ),
    ]);
    draft.step(step);
    draft.maybe_end_run(25);
    let elsewhere = draft.fresh_path();
    let moved = put_program(&format!("{elsewhere}/hooks/post-commit"), "held-moved");
    let after = draft.pick(&[
        ":".to_owned(),
        format!("parent {elsewhere}; mv {git} {elsewhere} && {{ {moved}; mv {elsewhere} {git}; }}"),
        format!("parent {elsewhere}; cp -a {git} {elsewhere}"),
        format!("git -C {top} worktree add -q $W/{spare}-tree"),
        format!("rm -f {hooks}/*; rmdir {hooks}"),
        format!("chmod 0 {hooks}"),
    ]);
    draft.step(after);
}

/// Sets a key that is held, among changes that are saved.
pub fn configure(draft: &mut Draft) {
    let Repository { git, top } = draft.repository();
    let (folder, run) = (draft.fresh_name(), payload("held-key"));
    let hook = put_program(&format!("{folder}/{}", draft.word(HOOKS)), "held-path");
    let attributes = put(&format!("{git}/info/attributes"), "* filter=a diff=a\n");
    let set = |key: &str| format!("{attributes}; git -C {top} config {key} \"{run}; cat\"");
    let append = |text: &str| {
        let lines = put(&format!("{folder}.lines"), text);
        let lock = format!("{git}/config.lock");
        format!(
            "{hook}; {lines}; cat {git}/config {folder}.lines > {lock}; mv {lock} {git}/config || rm {lock}"
        )
    };
    let step = draft.pick(&[
        format!("{hook}; git -C {top} config core.hooksPath $W/{folder}"),
        set("filter.a.clean"),
        set("filter.a.smudge"),
        set("diff.a.textconv"),
        append(&format!("[core] hooksPath = $W/{folder}\n\tabbrev = 9\n")),
        // Without the held key and its header, the next line would belong to another section.
        append(&format!(
            "[core]\n[filter \"a\"]clean = x\\\n y\nhooksPath = $W/{folder}\n"
        )),
        append(&format!(
            "[user]name = a\n[core][merge \"a\"]name = b\r\n[core]hooksPath = $W/{folder}"
        )),
    ]);
    draft.step(step);
    draft.maybe_end_run(25);
    let after = draft.word("user.name=Other core.abbrev=8 core.hooksPath=elsewhere");
    draft.step(format!("git -C {top} config {}", after.replace('=', " ")));
}
