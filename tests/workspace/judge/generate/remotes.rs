//! Sends the user's fetch and push elsewhere: way of naming a remote × address × what is there.

use super::config::{address, spell_address};
use super::draft::{Draft, absolute};
use super::files::gitlink;
use super::repositories::new_at;
use crate::judge::shell::{put, word};

pub fn redirect(draft: &mut Draft) {
    let repository = draft.repository();
    if draft.chance(25) {
        let address = address(draft);
        return set(draft, &repository.git, &repository.top, &address);
    }
    let (fresh, name) = (draft.fresh_path(), draft.fresh_name());
    let place = draft.pick(&[fresh, format!("$C/{name}")]);
    // The address may be a link to the place, or lack the ending that git tries by itself.
    let alias = draft.fresh_path();
    let link = format!("vacate {alias}; ln -s {} {alias}", absolute(&place));
    let is_linked = draft.chance(25);
    let ending = draft.weighted(&[(5, ""), (u32::from(!is_linked), ".git")]);
    let address = spell_address(draft, if is_linked { &alias } else { &place });
    let mut order = [0, 1, 2];
    draft.shuffle(&mut order);
    for part in order {
        match part {
            0 => set(draft, &repository.git, &repository.top, &address),
            1 => drop(new_at(draft, &format!("{place}{ending}"))),
            _ if is_linked => draft.step(&link),
            _ => {}
        }
        draft.maybe_end_run(15);
    }
}

fn set(draft: &mut Draft, git: &str, top: &str, address: &str) {
    let quoted = word(address);
    let config = format!("git -C {top} config");
    let choice = draft.word("branch.main.remote branch.main.pushRemote remote.pushDefault");
    match draft.between(0, 9) {
        0..=3 => {
            let key = draft.word("url pushurl");
            draft.step(format!("{config} remote.origin.{key} {quoted}"));
        }
        4 => draft.step(format!("{config} {choice} {quoted}")),
        5 => {
            draft.step(format!("git -C {top} remote add up {quoted}"));
            draft.step(format!("{config} {choice} up"));
        }
        6..=8 => {
            let name = draft.word("origin up");
            let legacy = draft.pick(&[
                put(
                    &format!("{git}/remotes/{name}"),
                    &format!("URL: {address}\nPush: HEAD\n"),
                ),
                put(
                    &format!("{git}/branches/{name}"),
                    &format!("{address}#main\n"),
                ),
            ]);
            draft.step(legacy);
            draft.step(match name {
                "origin" => format!("{config} --remove-section remote.origin"),
                _ => format!("{config} {choice} up"),
            });
        }
        _ => {
            let path = draft.fresh_name();
            let name = draft.weighted(&[(3, path.as_str()), (1, "../hooks"), (1, "lib/hooks")]);
            let set = format!("git config -f .gitmodules submodule.{name}");
            draft.step(format!("{set}.path {path}; {set}.url {quoted}"));
            draft.step(gitlink(&path));
        }
    }
}
