//! A package manager follows the user's settings, and its logins stay outside.

use serde_json::json;

use crate::internet::{Internet, TOKEN};
use crate::support::World;

const NPM: &str = "npm --no-update-notifier --no-audit --no-fund --fetch-retries=0";

fn list_registries(net: &Internet, hosts: &[&str]) {
    net.user_settings(json!({"sandbox": {"credentials": {"registries": hosts}}}));
}

#[test]
fn npm_runs_no_script_that_the_user_has_switched_off() {
    let world = World::new();
    world.write(
        "package.json",
        r#"{"name": "a", "scripts": {"preinstall": "touch ran"}}"#,
    );
    let install = format!("{NPM} install --offline >/dev/null; rm ran 2>/dev/null");
    world.confined(&install).run().ok();

    // As a manager of dotfiles leaves it, and with a token beside the setting.
    let text = format!("ignore-scripts=true\r\n//a.test/:_authToken={TOKEN}\r\n");
    world.write(world.home.join("dotfiles/npmrc"), text);
    world.sh("ln -s dotfiles/npmrc ~/.npmrc");
    for backend in ["native", "bwrap", "landlock"] {
        let run = |script: &str| world.confined_with(&["--backend", backend], script).run();
        run(&install).exits(1).stderr_lacks("npmrc");
        let shown = run("cat ~/.npmrc ~/dotfiles/npmrc").ok().stdout;
        assert!(shown.matches("ignore-scripts").count() == 2 && !shown.contains(TOKEN));
    }
    let allowed = world.confined_with(&["--allow-read", "~/.npmrc"], "cat ~/.npmrc");
    allowed.run().stdout_has(TOKEN);
    world.user_settings(json!({"permissions": {"deny": ["Read(~/.npmrc)"]}}));
    world.confined("cat ~/.npmrc").run().fails();
}

#[test]
fn one_line_sends_each_login_to_its_own_registry_alone() {
    let net = Internet::new();
    let text = format!(
        "@acme:registry=https://a.test/\n//a.test/:_authToken={TOKEN}\n\
         @other:registry=https://b.test/\n//b.test/:_authToken=${{OTHER_TOKEN}}\n\
         https-proxy=http://proxy.invalid\n"
    );
    net.write(net.home.join(".npmrc"), text);
    let seen_after = |script: &str| {
        let output = net
            .confined(script)
            .env("OTHER_TOKEN", "the-other-token")
            .run();
        assert!(!output.stdout.contains(TOKEN) && !output.stderr.contains(TOKEN));
        net.seen()
    };
    let view = format!("{NPM} view @acme/x; {NPM} view @other/y; cat ~/.npmrc");
    net.allow(&["*.test"]);
    let seen = seen_after(&view);
    assert!(seen.contains("a.test /@acme%2fx -\n"), "{seen}");

    list_registries(&net, &["A.test", "b.test"]);
    let seen = seen_after(&view);
    assert!(
        seen.contains(&format!("a.test /@acme%2fx Bearer {TOKEN}\n")),
        "{seen}"
    );
    assert!(
        seen.contains("b.test /@other%2fy Bearer the-other-token\n"),
        "{seen}"
    );

    let send = |host| {
        format!(r#"curl -s -H "Authorization: $(grep a.test/:_ ~/.npmrc)" https://{host}/headers"#)
    };
    assert!(seen_after(&send("a.test")).contains(TOKEN));
    let elsewhere = seen_after(&send("b.test"));
    assert!(elsewhere.contains("_authToken") && !elsewhere.contains(TOKEN));
}

#[test]
fn pip_logs_in_with_the_password_in_its_index_address() {
    let net = Internet::new();
    let text = "[global]\nindex-url = https://me:pass%2Fword@a.test/simple\nretries = 0\n";
    net.write(net.home.join(".config/pip/pip.conf"), text);
    let login = "Basic bWU6cGFzcy93b3Jk";
    let download = || {
        let pip =
            "python3 -m pip config list; python3 -m pip download -q --disable-pip-version-check x";
        let output = net.confined(pip).run();
        assert!(output.stdout.contains("@a.test") && !output.stdout.contains("word"));
        net.seen()
    };
    net.allow(&["a.test"]);
    let seen = download();
    assert!(
        seen.contains("/simple/x/") && !seen.contains(login),
        "{seen}"
    );
    list_registries(&net, &["a.test"]);
    assert!(download().contains(login));
}

#[test]
fn neither_a_project_nor_a_user_under_a_lock_can_name_a_registry() {
    let net = Internet::new();
    let settings = json!({"sandbox": {"credentials": {"registries": ["a.test"]}}});
    let reach = || net.confined("curl -fs https://a.test/hello").run();
    let project = net.project_settings(&settings);
    net.cordon(["trust", "--yes"]).run();
    reach().fails();
    std::fs::remove_file(project).unwrap();
    net.user_settings(&settings);
    reach().ok();
    let lock = json!({"sandbox": {"network": {"allowManagedDomainsOnly": true}}});
    net.managed("/etc/claude-code/managed-settings.json", lock);
    reach().fails();
}
