//! Files in which a package manager keeps both its settings and its logins. The default policy
//! hides them, and a command gets a copy without the logins.

use std::collections::BTreeSet;
use std::path::Path;

use cordon_files::read_regular;
use cordon_policy::network::{Credential, HostPattern, Source};
use cordon_policy::{Effect, FileRules, Layer};
use cordon_secrets::{LARGEST, Syntax};

/// Whether the file at `path`, which a rule calls `name`, needs no copy.
pub fn is_plain(name: &str, path: &Path) -> bool {
    Syntax::of(name)
        .is_some_and(|syntax| read_regular(path, LARGEST).is_ok_and(|it| syntax.is_plain(&it)))
}

/// A mask for each such file that nothing but the default hides. Its logins may go to `registries`.
pub fn masks(files: &FileRules, registries: &[HostPattern]) -> Vec<Credential> {
    let is_hidden_by_default = |path: &Path| {
        let verdict = files.read(path);
        !verdict.allowed
            && Syntax::of(&verdict.rule.text).is_some()
            && verdict.rule.origin.layer == Layer::Default
    };
    let mut seen = BTreeSet::new();
    let denies = files.rules().filter(|deny| {
        deny.effect == Effect::DenyRead
            && deny.rule.origin.layer == Layer::Default
            && Syntax::of(&deny.rule.text).is_some()
    });
    let existing = denies.filter(|deny| deny.base.is_file()).filter(|deny| {
        let real = deny.base.canonicalize();
        is_hidden_by_default(deny.base)
            && real.is_ok_and(|real| is_hidden_by_default(&real) && seen.insert(real))
    });
    let masks = existing.map(|deny| Credential {
        source: Source::File(deny.base.to_owned()),
        extract: None,
        hosts: Some(registries.to_vec()),
        rule: deny.rule.clone(),
    });
    masks.collect()
}
