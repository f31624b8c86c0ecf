use super::*;

/// Shows each secret as `X`, and notes it with its registry.
#[derive(Default)]
struct Notes(Vec<String>);

impl Exchange for Notes {
    fn withheld(&self, variable: &str) -> Option<String> {
        (variable != "PASSED").then(|| format!("value-of-{variable}"))
    }

    fn stand_in(&mut self, secret: &str, registry: Option<&str>) -> StandIn {
        self.0.push(format!("{secret} {}", registry.unwrap_or("?")));
        StandIn {
            text: "X".to_owned(),
            is_accepted: registry != Some("other.test"),
        }
    }
}

/// Also tries the file as Windows would save it.
#[track_caller]
fn check(name: &str, text: &str, shown: &str, secrets: &[&str]) {
    let syntax = Syntax::of(name).unwrap();
    for text in [
        text.to_owned(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    ] {
        let mut notes = Notes::default();
        let masked = syntax.mask(text.as_bytes(), &mut notes).unwrap();
        assert_eq!(String::from_utf8(masked).unwrap(), shown);
        assert_eq!(notes.0, secrets);
        assert!(!syntax.is_plain(text.as_bytes()));
    }
}

#[test]
fn npm_keeps_its_settings_and_each_login_is_for_its_own_registry() {
    check(
        "~/.npmrc",
        "ignore-scripts = true\n@tokens:registry=https://a.test/npm/@x/\nalways-auth=true\n\
         //a.test:8443/npm/:_authToken=\"one\" ; mine\n//a.test/:_password=dHdv\n\
         ;//a.test/:_authToken=old\n//other.test/:_auth=three\n_authToken=${NPM_TOKEN}\n\
         //a.test/:_authToken=${PASSED}\nhttps-proxy=http://me:four@proxy.test\nstray\n\
         registry=https://me:fi%2Fve@b.test/ # password six\n",
        "ignore-scripts = true\n@tokens:registry=https://a.test/npm/@x/\nalways-auth=true\n\
         //a.test:8443/npm/:_authToken=X\n//a.test/:_password=WA==\n\
         # withheld: //other.test/:_auth=X\n_authToken=X\n//a.test/:_authToken=${PASSED}\n\
         registry=https://me:X@b.test/\n",
        &[
            "one a.test",
            "two a.test",
            "three other.test",
            "value-of-NPM_TOKEN b.test",
            "fi/ve b.test",
        ],
    );
    check(
        "~/.yarnrc",
        "lastUpdateCheck 17\n\"//a.test/:_authToken\" \"one\"\n",
        "lastUpdateCheck 17\n\"//a.test/:_authToken\" X\n",
        &["one a.test"],
    );
}

#[test]
fn pythons_files_have_values_that_go_on_over_lines() {
    check(
        "~/.pypirc",
        "[pypi]\n  username = __token__\n  password = one\n[own]\npassword: two\n   more\n\
         repository = https://a.test/\n",
        "[pypi]\n  username = __token__\n  password = X\n[own]\npassword: X\n   X\n\
         repository = https://a.test/\n",
        &["one upload.pypi.org", "two a.test", "more a.test"],
    );
    check(
        "~/.config/pip/pip.conf",
        "[global]\nextra-index-url =\n  https://one@a.test/simple\n  https://b.test/?token=two&a=b\n",
        "[global]\nextra-index-url =\n  https://X@a.test/simple\n  https://b.test/?token=X&a=b\n",
        &["one a.test", "two ?"],
    );
}

#[test]
fn a_gradle_property_is_secret_by_its_name_or_by_its_looks() {
    check(
        "~/.gradle/gradle.properties",
        "org.gradle.jvmargs=-Xmx2g -Dstore.password=one\nflavour=blue\ngpr.key : t\\\n   wo\n\
         nexus hunter2\nnexusUser=me2\nsystemProp.https.proxyHost=proxy.test\n\
         repo=https\\://me\\:three@a.test\n",
        "org.gradle.jvmargs=-Xmx2g -Dstore.password=X\nflavour=blue\ngpr.key : X\n\
         nexus X\nnexusUser=me2\nrepo=https://me:X@a.test\n",
        &["one ?", "two ?", "hunter2 ?", "three a.test"],
    );
}

#[test]
fn a_maven_server_is_for_the_mirror_of_its_id() {
    let settings = |first: &str, second: &str, rest: &str| {
        format!(
            "<settings xmlns=\"urn:a\">\n<servers><server><id>a</id>{first}</server>\
             <server><id>b</id><configuration>{second}</configuration></server></servers>{rest}\n\
             <mirrors><mirror><id>a</id><url>https://a.test/m2</url></mirror></mirrors></settings>"
        )
    };
    check(
        "~/.m2/settings.xml",
        &settings(
            "<password> o&amp;<![CDATA[ne]]> </password>",
            "<value>two</value>",
            "<!-- <password>old</password> --><proxies><proxy/></proxies>",
        ),
        &settings("<password>X</password>", "<value>X</value>", ""),
        &["o&ne a.test", "two ?"],
    );
}

#[test]
fn tables_are_written_afresh() {
    check(
        "~/.cargo/credentials.toml",
        "[registries.own]\ntoken = 'one' # old: two\n[registry]\ntoken = \"three\"\n",
        "[registries.own]\ntoken = \"X\"\n\n[registry]\ntoken = \"X\"\n",
        &["one ?", "three crates.io"],
    );
    check(
        "~/.yarnrc.yml",
        "enableScripts: false\nhttpsProxy: a\nnpmRegistries:\n  //a.test: {npmAuthIdent: 'me:one'}\n\
         npmAuthToken: 234\n",
        "---\nenableScripts: false\nnpmRegistries:\n  //a.test:\n    npmAuthIdent: \"me:X\"\n\
         npmAuthToken: X\n",
        &["one a.test", "234 registry.yarnpkg.com"],
    );
}

#[test]
fn a_login_is_found_whatever_marks_it_or_its_address_has() {
    for (address, shown, secret) in [
        ("me:o&n,e'?;@a.test/", "me:X@a.test/", "o&n,e'?; a.test"),
        ("me:o/ne@a.test/", "me:X@a.test/", "o/ne a.test"),
        ("me@b.test:one@a.test/", "me@b.test:X@a.test/", "one a.test"),
        (
            "one@a.test/feed@Local/",
            "X@a.test/feed@Local/",
            "one a.test",
        ),
        ("me:one@a.test/@x/", "me:X@a.test/@x/", "one a.test"),
        (
            "a.test;user=me@b;password=o,ne;a=b",
            "a.test;user=me@b;password=X;a=b",
            "o,ne ?",
        ),
    ] {
        let file = |address| format!("[global]\nindex-url = https://{address}\n");
        check("pip.conf", &file(address), &file(shown), &[secret]);
    }
}

#[test]
fn a_secret_is_taken_as_its_tool_reads_it() {
    check(
        "gradle.properties",
        "org.gradle.jvmargs=-Da.password=\"o ne\" -Db.token=t&wo -Dc=\\u00e9\nkeypass=$thr\\u00e9e\n",
        "org.gradle.jvmargs=-Da.password=\"X\" -Db.token=X -Dc=\\u00e9\nkeypass=X\n",
        &["o ne ?", "t&wo ?", "$thrée ?"],
    );
    check(
        ".yarnrc",
        "\"//a.test/:_authToken\": \"o #ne\"\nenv:\n  A b\n",
        "\"//a.test/:_authToken\": X\nenv:\n  A b\n",
        &["o #ne a.test"],
    );
    check(
        ".pypirc",
        "[own] # password was two\npassword = one\n",
        "[own]\npassword = X\n",
        &["one upload.pypi.org"],
    );
}

#[test]
fn a_file_of_mere_settings_is_plain() {
    for (name, text) in [
        (
            ".npmrc",
            "ignore-scripts # why=so\noffline\nsqlite3_binary_host_mirror=https://a.test/\n",
        ),
        ("pip.conf", "[global] ; mine\nrequire-hashes = true\n"),
        (
            "gradle.properties",
            "reactNativeArchitectures=arm64-v8a\nsystemProp.https.protocols=TLSv1.2\n\
             enableR8FullModeForRelease=true\n",
        ),
        (
            ".cargo/config.toml",
            "target.a.linker = 'armv7a-linux-androideabi21-clang'\n[patch.crates-io.jsonwebtoken]\n\
             git = 'https://a.test/a'\nrev = '0123456789abcdef0123456789abcdef01234567'\n",
        ),
        ("bunfig.toml", "install.scopes.tokens = 'https://a.test/'\n"),
        (
            ".npmrc",
            "\u{feff}# Mine\r\nfund=false\r\nignore-scripts\r\ninit-author-email=a@b.test",
        ),
        (".yarnrc.yml", "npmAlwaysAuth: true # so\n"),
        (
            ".m2/settings.xml",
            "<?xml version=\"1.0\"?><settings><proxies/></settings>",
        ),
        (
            "pip.conf",
            "[global]\nindex-url = http://a.test:81/x@y/simple\nkeyring-provider = auto\n",
        ),
        (
            "gradle.properties",
            "org.gradle.java.home=/opt/jdk17\nkotlinVersion=2.1.0-RC2\n",
        ),
        (
            ".cargo/config.toml",
            "[build]\ntarget = 'x86_64-unknown-linux-gnu'\n[registry]\n\
             global-credential-providers = ['cargo:token']\n[source.a]\nregistry = 'ssh://git@a.test/i'",
        ),
    ] {
        assert!(
            Syntax::of(name).unwrap().is_plain(text.as_bytes()),
            "{name}"
        );
    }
}

#[test]
fn what_is_not_understood_is_not_shown() {
    let wide: Vec<u8> = "_auth=one"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, syntax) in FILES {
        for bytes in [b"hunter2", &wide[..]] {
            assert_eq!(syntax.mask(bytes, &mut Notes::default()), None, "{name}");
        }
    }
}
