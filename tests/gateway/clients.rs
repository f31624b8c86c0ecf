//! Each client is refused without the servers seeing anything, works once its host is allowed,
//! and works when its HTTPS is read.

use crate::internet::Internet;

/// `script` must start afresh each time: every run has a new `/tmp`.
#[track_caller]
fn check(net: &Internet, script: &str, process: &str, prints: &str) {
    let script = format!("set -e; cd /tmp; {script}");
    net.allow(&["b.test"]).confined(&script).run().fails();
    assert_eq!(net.seen(), "");
    let refusal = net.event("network", "a.test");
    assert_eq!(refusal["decision"], "deny");
    assert!(
        refusal["process"].as_str().unwrap().starts_with(process),
        "{refusal}"
    );

    net.allow(&["a.test"])
        .confined(&script)
        .run()
        .ok()
        .stdout_has(prints);
    assert!(net.seen().contains("connection"));
    net.terminate(&["a.test"])
        .confined(&script)
        .run()
        .ok()
        .stdout_has(prints);
    assert!(net.seen().contains("connection"));
}

pub fn make_repository(net: &Internet) {
    net.sh("git clone -q --bare . ../far/repo.git");
}

#[test]
fn curl_works_on_every_path() {
    for options in ["", "-p", "-x socks5h${ALL_PROXY#http}", "--noproxy '*'"] {
        let script = format!("curl -fsS {options} http://a.test/hello https://a.test/hello");
        check(&Internet::new(), &script, "curl", "hello\nhello\n");
    }
}

#[test]
fn git_works_over_https() {
    let net = Internet::new();
    make_repository(&net);
    let script = "git clone -q https://a.test/repo.git; cat repo/README.md";
    check(&net, script, "git-remote-http", "A project.");
}

#[test]
fn git_works_over_ssh_with_no_helper() {
    let net = Internet::new();
    net.add_servers();
    make_repository(&net);
    net.sh("cd ../far; ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user");
    let far = net.far.display();
    let config = format!("HostKey {far}/host\nAuthorizedKeysFile {far}/user.pub\nStrictModes no\n");
    net.write(net.far.join("sshd_config"), config);
    let known = format!("a.test {}", net.read(net.far.join("host.pub")));
    net.write(net.far.join("known"), known);
    let script = format!(
        "export GIT_SSH_COMMAND='ssh -F none -i {far}/user -o UserKnownHostsFile={far}/known'
        git clone -q me@a.test:{far}/repo.git; cd repo
        git commit -q --allow-empty -m $CORDON_SESSION; git push -q; cat README.md"
    );
    check(&net, &script, "ssh", "A project.");
    net.sh("git -C ../far/repo.git rev-list --count HEAD")
        .prints("3\n");
}

#[test]
fn pip_works() {
    let net = Internet::new();
    let wheel = "tiny-1.0-py3-none-any.whl";
    net.write(
        "../far/files/simple/tiny/index.html",
        format!("<a href='{wheel}'>{wheel}</a>"),
    );
    net.write("../far/wheel/tiny.py", "print('from the wheel')");
    for (name, text) in [
        (
            "METADATA",
            "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
        ),
        (
            "WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("RECORD", ""),
    ] {
        net.write(format!("../far/wheel/tiny-1.0.dist-info/{name}"), text);
    }
    net.sh(format!(
        "cd ../far/wheel; python3 -m zipfile -c ../files/simple/tiny/{wheel} *"
    ));
    let script = "/usr/bin/python3 -m pip install -q --retries 0 --no-cache-dir --disable-pip-version-check \
        -i https://a.test/simple -t site tiny; python3 site/tiny.py";
    check(&net, script, "python3", "from the wheel");
}

#[test]
fn npm_works() {
    let net = Internet::new();
    net.write(
        "../far/package/package.json",
        r#"{"name": "tiny", "version": "1.0.0"}"#,
    );
    net.write("../far/package/index.js", "console.log('from the package')");
    net.sh("cd ../far; tar czf files/tiny.tgz package");
    let version =
        r#"{"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://a.test/tiny.tgz"}}"#;
    net.write(
        "../far/files/tiny",
        format!(r#"{{"name": "tiny", "versions": {{"1.0.0": {version}}}}}"#),
    );
    let script = "npm install --cache cache --registry https://a.test --fetch-retries 0 --no-audit \
        --no-update-notifier tiny; node node_modules/tiny";
    check(&net, script, "npm", "from the package");
}

#[test]
fn cargo_works() {
    let net = Internet::new();
    net.add_rust();
    net.write(
        "../far/tiny-1.0.0/Cargo.toml",
        "[package]\nname = 'tiny'\nversion = '1.0.0'\n",
    );
    net.write("../far/tiny-1.0.0/src/lib.rs", "// from the crate");
    let sum = net
        .sh("cd ../far; tar czf files/tiny.crate tiny-1.0.0; sha256sum files/tiny.crate")
        .stdout;
    let entry = format!(
        r#"{{"name":"tiny","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{sum:.64}"}}"#
    );
    net.write("../far/files/index/ti/ny/tiny", entry);
    net.write(
        "../far/files/index/config.json",
        r#"{"dl": "https://a.test/{crate}.crate"}"#,
    );
    let script = "export CARGO_HOME=/tmp/home CARGO_NET_RETRY=0 CARGO_REGISTRIES_FAR_INDEX=sparse+https://a.test/index/
        cargo new -q --vcs none user; cd user; echo 'tiny = { version = \"1\", registry = \"far\" }' >> Cargo.toml
        cargo fetch; cat ../home/registry/src/*/tiny-1.0.0/src/lib.rs";
    check(&net, script, "cargo", "from the crate");
}

#[test]
fn node_fetch_works() {
    let script = "node -e 'fetch(\"https://a.test/hello\").then(r => r.text()).then(console.log)'";
    check(&Internet::new(), script, "node", "hello");
}

#[test]
fn java_works_with_both_of_its_clients() {
    let net = Internet::new();
    net.write(
        "Get.java",
        r#"import java.net.*;
        import java.net.http.*;
        class Get {
            public static void main(String[] args) throws Exception {
                var uri = URI.create("https://a.test/hello");
                uri.toURL().openStream().transferTo(System.out);
                var request = HttpRequest.newBuilder(uri).build();
                var response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
                System.out.print(response.version() + " " + response.body());
            }
        }"#,
    );
    net.sh("javac Get.java; keytool -importcert -noprompt -file $PIP_CERT -keystore roots -storetype jks -storepass changeit");
    let roots = net.managed("/etc/ssl/certs/java/cacerts", "");
    std::fs::write(roots, std::fs::read(net.path("roots")).unwrap()).unwrap();
    let script = format!(
        "java -XX:TieredStopAtLevel=1 -cp {} Get",
        net.project.display()
    );
    check(&net, &script, "java", "hello\nHTTP_2 hello\n");
}

#[test]
fn python_urllib_works() {
    let script = "python3 -c 'from urllib.request import urlopen
for scheme in \"http\", \"https\": print(urlopen(scheme + \"://a.test/hello\").read())'";
    check(
        &Internet::new(),
        script,
        "python3",
        "b'hello\\n'\nb'hello\\n'",
    );
}

#[test]
fn a_raw_tcp_client_works_whoever_speaks_first() {
    let script =
        "exec 3<>/dev/tcp/a.test/7 4<>/dev/tcp/a.test/25; echo ping >&3; head -1 <&3; head -1 <&4";
    check(&Internet::new(), script, "bash", "ping\n220 ready\n");
}

#[test]
fn no_variable_names_a_socks_proxy_which_httpx_cannot_use() {
    let net = Internet::new();
    let script = "env | grep -ci '_proxy=socks'; curl -fsS -x $all_proxy http://a.test/hello";
    let fetch = net.allow(&["a.test"]).confined(format!("set +e; {script}"));
    fetch.run().prints("0\nhello\n");
}
