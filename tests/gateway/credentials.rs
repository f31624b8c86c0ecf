//! The command sees stand-ins, and the named hosts get the real values.

use serde_json::{Value, json};

use crate::internet::{Internet, TOKEN};
use crate::support::Cmd;

fn masking(net: &Internet, credentials: Value) {
    let network = json!({"allowedDomains": ["*.test"], "tlsTerminate": {}});
    net.user_settings(json!({"sandbox": {"network": network, "credentials": credentials}}));
}

fn token_for_a() -> Value {
    json!({"envVars": [{"name": "GH_TOKEN", "mode": "mask", "injectHosts": ["a.test"]}]})
}

fn with_token(net: &Internet, script: &str) -> Cmd {
    net.confined(script).env("GH_TOKEN", TOKEN)
}

/// Looks through every process's environment, arguments and memory, and the files that the sandbox
/// has of its own. It never holds the token whole itself.
const SEARCH: &str = r#"
import glob, os, re, sys
pattern, found = re.compile(b"TheReal[T]okenOfTheTests"), []
def search(path, read):
    try:
        if pattern.search(read()): found.append(path)
    except (OSError, ValueError, OverflowError): pass
paths = [p for name in ("environ", "cmdline") for p in glob.glob(f"/proc/[0-9]*/{name}")]
tops = ["/tmp", "/dev/cordon", os.environ["HOME"], os.environ["XDG_STATE_HOME"], "."]
paths += [f"{folder}/{name}" for top in tops for folder, _, names in os.walk(top) for name in names]
for path in paths: search(path, lambda: open(path, "rb").read())
for pid in 1, os.getppid():
    def memory():
        spans = [[int(n, 16) for n in line.split()[0].split("-")] for line in open(f"/proc/{pid}/maps") if " rw" in line]
        file = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        return b"".join(os.pread(file, end - start, start) for start, end in spans)
    search(f"memory of {pid}", memory)
print("found in", found)
"#;

#[test]
fn git_pushes_with_a_token_that_is_nowhere_in_the_sandbox() {
    let net = Internet::new();
    crate::clients::make_repository(&net);
    net.write(net.bin.join("search.py"), SEARCH);
    let script = r#"set -e; git commit -q --allow-empty -m Pushed
        git push -q "https://me:$GH_TOKEN@a.test/repo.git" HEAD; python3 -m search; true"#;
    let push = || {
        with_token(&net, script)
            .env("ALIAS", format!("token={TOKEN}"))
            .run()
    };

    net.user_settings(json!({"sandbox": {"network": {"allowedDomains": ["a.test"]}}, "cordon": {"passEnv": ["GH_TOKEN"]}}));
    push().ok().stdout_has("/environ");

    masking(&net, token_for_a());
    push().ok().prints("found in []\n").stderr_lacks(TOKEN);
    net.sh("git -C ../far/repo.git rev-list --count HEAD")
        .prints("3\n");
    net.unconfined(format!("grep -r {TOKEN} $XDG_STATE_HOME"))
        .run()
        .exits(1);
}

#[test]
fn git_pushes_with_a_masked_credential_file() {
    let net = Internet::new();
    crate::clients::make_repository(&net);
    net.write(net.bin.join("search.py"), SEARCH);
    net.write(
        net.home.join(".netrc"),
        format!("machine a.test login me password {TOKEN}\r\n"),
    );
    let file = json!({"path": "~/.netrc", "mode": "mask", "extract": r"password\s+(\S+)", "injectHosts": ["a.test"]});
    masking(&net, json!({"files": [file]}));
    let script =
        "set -e; git commit -q --allow-empty -m Pushed; git push -q https://a.test/repo.git HEAD
        python3 -m search; cat ~/.netrc";
    net.confined(script)
        .run()
        .ok()
        .stdout_has("found in []\nmachine a.test login me password ghp_");
    net.sh("git -C ../far/repo.git rev-list --count HEAD")
        .prints("2\n");
}

#[test]
fn the_real_value_goes_to_the_named_host_alone_and_only_over_tls() {
    let net = Internet::new();
    masking(&net, token_for_a());
    let arrives = |options: &str| {
        let script = format!(r#"curl -s -H "Authorization: Bearer $GH_TOKEN" {options}/hello"#);
        with_token(&net, &script).run().ok();
        net.seen().contains(TOKEN)
    };
    assert!(arrives("--http2 https://a.test") && arrives("--http1.1 --noproxy '*' https://a.test"));
    for elsewhere in [
        "https://b.test",
        "http://a.test",
        "-p http://a.test",
        "-H 'Host: b.test' https://a.test",
        "-H 'Host: a.test' https://b.test",
        "https://a.test:444",
    ] {
        assert!(!arrives(elsewhere), "{elsewhere}");
    }
    let mut credentials = token_for_a();
    credentials["allowPlaintextInject"] = json!(true);
    masking(&net, credentials);
    assert!(
        arrives("http://a.test")
            && arrives("--noproxy '*' http://a.test")
            && !arrives("http://b.test")
    );
}

#[test]
fn a_server_that_echoes_the_credential_shows_the_stand_in() {
    let net = Internet::new();
    masking(&net, token_for_a());
    let script = r#"echo $GH_TOKEN; echo -n me:$GH_TOKEN | base64
        curl -si -H "Authorization: Bearer $GH_TOKEN" https://a.test/headers
        curl -si -u me:$GH_TOKEN https://a.test:8443/headers
        curl -s -H "X-Key: $GH_TOKEN" -d $GH_TOKEN https://a.test/body"#;
    let shown = with_token(&net, script).run().ok().stdout;
    let (stand_in, login) = (shown.lines().next().unwrap(), shown.lines().nth(1).unwrap());
    assert!(stand_in.starts_with("ghp_") && stand_in.len() == TOKEN.len());
    assert_eq!(
        (
            shown.matches(stand_in).count(),
            shown.matches(login).count()
        ),
        (4, 3),
        "{shown}"
    );
    let seen = net.seen();
    assert!(!shown.contains(TOKEN) && seen.contains(TOKEN) && !seen.contains(login));
}

#[test]
fn a_token_that_the_shell_expanded_is_masked_in_the_arguments_and_the_log() {
    let net = Internet::new();
    masking(&net, token_for_a());
    let output = with_token(
        &net,
        &format!("echo {TOKEN}; curl -s -H 'Authorization: {TOKEN}' https://a.test/hello"),
    )
    .run();
    assert!(!output.stdout.contains(TOKEN) && net.seen().contains(TOKEN));
    assert!(!json!(net.events()).to_string().contains(TOKEN));
}

#[test]
fn a_masked_file_cannot_be_reached_or_replaced_by_another_route() {
    let net = Internet::new();
    let file = net.write("secrets/token", format!("{TOKEN}\n"));
    masking(&net, json!({"files": [{"path": file, "mode": "mask"}]}));
    for reads in ["walls", "logged", "exact"] {
        let script = "cat secrets/token; ln -s secrets/token soft; cat soft /proc/self/root$PWD/secrets/token
            ! ln secrets/token hard && ! mv secrets/token moved && ! mv secrets moved && ! rm secrets/token &&
            ! echo x > secrets/token && echo x > new && ! mv new secrets/token && rm soft new";
        let flag = format!(r#"--settings={{"cordon": {{"reads": "{reads}"}}}}"#);
        let shown = net.confined_with(&[&flag], script).run().ok().stdout;
        assert!(shown.matches("ghp_").count() == 3 && !shown.contains(TOKEN));
        assert_eq!(net.read(&file), format!("{TOKEN}\n"));
    }

    let mut reader = net
        .confined("echo started; read -r _; cat secrets/token")
        .spawn();
    reader.wait_for("started");
    net.sh("cp secrets/token saved; mv saved secrets/token");
    reader.send("\n");
    reader.wait().fails().prints("started\n");

    net.sh("ln secrets/token ../outside/second");
    net.confined("cat ../outside/second")
        .run()
        .exits(125)
        .stderr_has("another hard link");
}

#[test]
fn a_mask_yields_to_a_deny_and_a_project_cannot_set_one() {
    let net = Internet::new();
    let file = net.write("../outside/token", TOKEN);
    let mut credentials = token_for_a();
    credentials["files"] = json!([{"path": file, "mode": "mask"}]);
    let shown = || {
        with_token(&net, "echo $GH_TOKEN; cat ../outside/token")
            .run()
            .stdout
    };
    masking(&net, credentials.clone());
    assert_eq!(shown().matches("ghp_").count(), 2);

    net.terminate(&["a.test"]);
    let project = net.project_settings(json!({"sandbox": {"credentials": credentials}}));
    assert_eq!(shown(), "\n");
    std::fs::remove_file(project).unwrap();

    masking(&net, credentials);
    let denies =
        json!({"sandbox": {"filesystem": {"denyRead": [file]}}, "cordon": {"dropEnv": ["GH_*"]}});
    net.managed("/etc/claude-code/managed-settings.json", denies);
    assert_eq!(shown(), "\n");
}

#[test]
fn an_extract_that_matches_nothing_does_as_it_is_told() {
    let net = Internet::new();
    let run = |on_no_match: &str| {
        let entry = json!({"name": "GH_TOKEN", "mode": "mask", "extract": "key=(.+)", "onExtractNoMatch": on_no_match});
        masking(&net, json!({"envVars": [entry]}));
        with_token(&net, "echo $GH_TOKEN").run()
    };
    run("warn").stdout_has(TOKEN).stderr_has("matches nothing");
    run("deny").ok().prints("\n");
    run("error").exits(125).stderr_lacks(TOKEN);
    run("eror").exits(125).stderr_has("onExtractNoMatch");
}

#[test]
fn a_mask_with_no_way_to_inject_stops_the_start() {
    let net = Internet::new();
    net.user_settings(json!({"sandbox": {"credentials": token_for_a()}}));
    with_token(&net, "true")
        .run()
        .exits(125)
        .stderr_has("tlsTerminate");
}
