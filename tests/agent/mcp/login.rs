//! OAuth and cross-app access, against the official SDK's authorisation server.

use super::commands::mcp;
use super::*;

/// A browser whose user agrees to everything.
pub fn browser(world: &World) -> std::path::PathBuf {
    world.write_executable(
        world.bin.join("browser"),
        "#!/bin/sh\nexec curl -sL \"$1\"\n",
    )
}

/// The server, its origin, and the flag that allows it.
fn guarded(world: &World) -> (Running, String, String) {
    world.add_npm_packages();
    world.user_settings(json!({"permissions": {"allow": ["mcp__g"]}}));
    let (server, port) = start_node(world, include_str!("oauth-server.mjs"), "ready");
    (
        server,
        format!("http://127.0.0.1:{port}"),
        format!("--allow-domain=127.0.0.1:{port}"),
    )
}

#[test]
fn a_login_serves_later_sessions_is_renewed_and_stays_out_of_every_sandbox() {
    let world = World::new();
    let (server, origin, allow) = guarded(&world);
    let status = || {
        mcp(&world, &["get", "g", "--json", &allow])
            .run()
            .ok()
            .json()
    };
    let login = |flags: &[&str]| {
        mcp(&world, &["login", "g"])
            .args(flags)
            .env("BROWSER", browser(&world))
            .run()
    };
    mcp(&world, &["add", "g", &format!("{origin}/mcp")])
        .run()
        .ok();
    let before = status();
    assert!(
        before["status"] == "needs-auth"
            && before["error"].to_string().contains("cordon mcp login g"),
        "{before}"
    );
    login(&[]).exits(125).stderr_has("To allow it");
    login(&[&allow]).ok();

    let search = format!("grep -r secret-access {}", world.state.display());
    world.unconfined(&search).run().ok();
    let calls = ["g__who", "g__expire", "g__who", "g__revoke", "g__who"].map(call);
    let model = script(calls.into_iter().chain([bash(&format!("env; {search}"))]));
    let output = agent(&world, &model, &[&allow, "--allowedTools", "Bash"])
        .run()
        .ok();
    model.finished();
    let results = model.results();
    gave(&results[0], "by login for read");
    gave(&results[2], "by renewal");
    failed(&results[4], "cordon mcp login g");
    assert!(results[5].text.contains("PATH="));
    let everything = [
        sent(&model, 6),
        output.stderr,
        json!(world.events()).to_string(),
    ]
    .concat();
    assert!(!everything.contains("secret-access-") && !everything.contains("secret-refresh-"));

    login(&[&allow]).ok();
    // Another URL under the same name gets no token.
    let other = json!({"mcpServers": {"g": {"url": format!("{origin}/mcp?other")}}}).to_string();
    let moved = mcp(&world, &["get", "g", &allow, "--settings", &other]).run();
    moved.ok().stdout_has("needs-auth");
    assert_eq!(status()["status"], "connected");
    mcp(&world, &["logout", "g", &allow]).run().ok();
    server.wait_for("revoked");
    assert_eq!(status()["status"], "needs-auth");

    login(&[&allow]).ok();
    assert_eq!(status()["status"], "connected");
    mcp(&world, &["remove", "g"]).run().ok();
    mcp(&world, &["add", "g", &format!("{origin}/mcp")])
        .run()
        .ok();
    assert_eq!(status()["status"], "needs-auth");
}

#[test]
fn one_login_at_the_identity_provider_gets_and_renews_a_servers_token_with_no_question() {
    let world = World::new();
    let (_server, origin, allow) = guarded(&world);
    let url = format!("{origin}/mcp");
    let add = mcp(
        &world,
        &[
            "add",
            "g",
            &url,
            "--xaa",
            "--client-id",
            "at-server",
            "--client-secret",
        ],
    );
    add.env("MCP_CLIENT_SECRET", "server-secret").run().ok();
    let get = || mcp(&world, &["get", "g", &allow]).run().ok();
    get().stdout_has("cordon mcp xaa setup");
    let issuer = format!("{origin}/idp");
    let setup = || {
        mcp(
            &world,
            &[
                "xaa",
                "setup",
                "--issuer",
                &issuer,
                "--client-id",
                "at-idp",
                "--client-secret",
            ],
        )
    };
    setup()
        .run()
        .exits(125)
        .stderr_has("MCP_XAA_IDP_CLIENT_SECRET");
    setup()
        .env("MCP_XAA_IDP_CLIENT_SECRET", "idp-secret")
        .run()
        .ok();
    get().stdout_has("cordon mcp xaa login");
    mcp(&world, &["xaa", "login", &allow])
        .env("BROWSER", browser(&world))
        .run()
        .ok();
    let shown = mcp(&world, &["xaa", "show"])
        .run()
        .ok()
        .stdout_has("signed in: true");
    assert!(!shown.stdout.contains("idp-secret"));

    let results = results(&world, &[&allow], ["g__expire", "g__who"].map(call));
    results
        .iter()
        .for_each(|result| gave(result, "by provider"));
    mcp(&world, &["xaa", "clear"]).run().ok();
    mcp(&world, &["xaa", "show"]).run().exits(125);
}
