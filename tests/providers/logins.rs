//! A company's login, and the administrator's pin on the organisation.

use super::identity::Identity;
use super::*;

struct Company {
    world: World,
    identity: Identity,
    gateway: Canned,
}

impl Company {
    fn new() -> Self {
        let world = World::new();
        // It knocks once with the wrong state, as any page could make a browser do.
        let browser = "#!/bin/sh\nback=$(curl -so /dev/null -w '%{redirect_url}' \"$1\")\n\
                       curl -s \"${back%%[?]*}?code=forged&state=other\" \"$back\"";
        world.write_executable(world.bin.join("browser"), browser);
        let identity = Identity::start();
        world.user_settings(json!({"cordon": identity.settings()}));
        Self {
            world,
            identity,
            gateway: Canned::start(vec![(200, server_sent(done())); 9]),
        }
    }

    fn cordon(&self, args: &str) -> Cmd {
        let command = self.world.cordon(args.split(' ')).env("BROWSER", "browser");
        command.env("ANTHROPIC_BASE_URL", self.gateway.url())
    }

    /// What the gateway has been shown.
    fn proofs(&self) -> Vec<String> {
        let proof = |it: &Request| [it.header("authorization"), it.header("x-api-key")].concat();
        self.gateway.requests().iter().map(proof).collect()
    }

    fn claim(&self, claims: Value) {
        self.identity.state.lock().unwrap().claims = claims;
    }
}

#[test]
fn a_login_in_the_browser_is_renewed_as_it_expires_and_revoked_at_logout() {
    let company = Company::new();
    company.identity.state.lock().unwrap().seconds = 1;
    company
        .cordon("auth login")
        .run()
        .ok()
        .stderr_has("signed in");
    let status = company.cordon("auth status").run().ok();
    status.stdout_has("dev@example.com").stdout_has("ours");
    company.cordon("agent -p go").run().ok();
    company.identity.state.lock().unwrap().seconds = 3600;
    // The server takes each refresh token once, so only one of these may renew it.
    let runs = [(); 3].map(|()| company.cordon("agent -p go").spawn());
    runs.into_iter().for_each(|run| _ = run.wait().ok());
    assert_eq!(company.proofs()[0], "Bearer access-2");
    assert_eq!(company.proofs()[1..], ["Bearer access-3"; 3]);
    assert!(
        !json!(company.world.events())
            .to_string()
            .contains("access-")
    );

    company.cordon("auth logout").run().ok();
    assert!(company.identity.state.lock().unwrap().is_revoked);
    company.cordon("agent -p go").run().exits(125);
}

#[test]
fn a_login_by_device_code_works_until_the_server_ends_it() {
    let company = Company::new();
    company.identity.state.lock().unwrap().seconds = 1;
    let output = company.cordon("auth login --device").run().ok();
    output.stderr_has("type WXYZ");
    company.cordon("agent -p go").run().ok();
    company.identity.state.lock().unwrap().is_revoked = true;
    let output = company.cordon("agent -p go").run().exits(1);
    output
        .stderr_has("the login has ended")
        .stderr_has("cordon auth login");
    assert_eq!(company.proofs().len(), 1);
}

#[test]
fn an_id_token_that_is_not_for_this_login_is_not_stored() {
    let company = Company::new();
    for (claims, said) in [
        (json!({"iss": "https://other.test"}), "another issuer"),
        (json!({"aud": "other"}), "another client"),
        (json!({"nonce": "other"}), "another login"),
        (json!({"exp": 1}), "expired"),
    ] {
        company.claim(claims);
        company
            .cordon("auth login")
            .run()
            .exits(125)
            .stderr_has(said);
    }
    company.cordon("auth status").run().exits(1);
}

#[test]
fn a_login_is_refused_in_the_clear_and_at_a_server_that_the_policy_denies() {
    let company = Company::new();
    let clear = company
        .cordon("auth login --issuer http://login.test")
        .run();
    clear.exits(125).stderr_has("must be an https:// URL");
    let denied = [format!("127.0.0.1:{}", company.identity.server.server.port)];
    let sandbox = json!({"network": {"deniedDomains": denied}});
    let settings = json!({"sandbox": sandbox}).to_string();
    let output = company.cordon("auth login --settings").arg(settings).run();
    output
        .exits(125)
        .stderr_has("the policy forbids the login's server");
    assert!(company.identity.server.requests().is_empty());
}

#[test]
fn under_a_pin_only_a_login_to_that_organisation_is_used() {
    let company = Company::new();
    let with_key = || company.cordon("agent -p go").env("ANTHROPIC_API_KEY", "k");
    let pin = |settings: Value| company.world.managed(MANAGED, settings);
    company.claim(json!({"org_id": "theirs"}));
    company.cordon("auth login").run().ok();
    pin(json!({"forceLoginOrgUUID": "ours"}));
    with_key()
        .run()
        .exits(125)
        .stderr_has("cordon.login.issuer");

    pin(json!({"forceLoginOrgUUID": ["OURS", "others"], "cordon": company.identity.settings()}));
    with_key()
        .run()
        .exits(125)
        .stderr_has("\"theirs\", is not allowed");
    company
        .cordon("auth login")
        .run()
        .exits(125)
        .stderr_has("not allowed");
    let key = company.cordon("auth login --key").stdin("k").run();
    key.exits(125).stderr_has("and no key");
    assert!(company.proofs().is_empty());

    company.claim(json!({}));
    company.identity.state.lock().unwrap().seconds = 1;
    company.cordon("auth login").run().ok();
    with_key().run().ok();
    company.claim(json!({"org_id": "theirs"}));
    with_key().run().exits(1).stderr_has("not allowed");
    assert_eq!(company.proofs(), ["Bearer access-4"]);

    pin(json!({"forceLoginMethod": "claudeai"}));
    with_key()
        .run()
        .exits(125)
        .stderr_has("cannot sign in that way");
    company.world.confined("true").run().ok();
}
