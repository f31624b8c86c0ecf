//! The official SDKs of Bedrock and Vertex, and a real model. `ci/models` installs and runs these.

use std::process::{Command, Stdio};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::clouds::{AWS_KEYS, bedrock, framed, google_tokens, service_account, vertex, with_keys};
use super::support::installed;
use super::*;

const QUESTION: &str = "What is the capital of France?";

/// Has `ci/official-sdk` do `job`, and gives what it prints.
fn sdk(env: &[(&str, &str)], job: Value) -> String {
    let mut command = Command::new(installed("models/bin/python"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/ci/official-sdk"));
    command.env_clear().envs(env.iter().copied());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    write!(child.stdin.take().unwrap(), "{job}").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// What the agent asks of Anthropic's own API is what the SDK is told to ask, but for the tools:
/// not every cloud has each.
fn job(world: &World, flags: &[&str], provider: &str, model: &str, ours: &Request) -> Value {
    let mut params = request_of(world, flags, |it| it).body;
    (params["model"], params["tools"]) = (model.into(), ours.body["tools"].clone());
    json!({"do": provider, "params": params, "betas": "context-1m-2025-08-07"})
}

#[track_caller]
fn are_alike(ours: &Request, theirs: &Request) {
    assert_eq!((&ours.method, &ours.path), (&theirs.method, &theirs.path));
    assert_eq!(ours.body, theirs.body);
    // These say who the client is, how it moves bytes, and when it signed.
    let own = "user-agent x-stainless- accept-encoding connection content-length x-amz-date";
    let headers = |request: &Request| {
        let mut headers = request.headers.clone();
        headers.retain(|name, _| !own.split(' ').any(|own| name.starts_with(own)));
        let proof = headers.get_mut("authorization").unwrap();
        proof.truncate(proof.find(", SignedHeaders").unwrap_or(proof.len()));
        headers
    };
    assert_eq!(headers(ours), headers(theirs));
}

#[test]
#[ignore = "needs ci/models"]
fn requests_to_bedrock_equal_the_official_sdks() {
    let arn = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1";
    let profile = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0";
    let bearer = [("AWS_BEARER_TOKEN_BEDROCK", "t")];
    for (name, id, is_signed) in [
        ("claude-sonnet-4-5", profile, true),
        (arn, arn, true),
        ("claude-opus-4-6", "eu.anthropic.claude-opus-4-6-v1", false),
    ] {
        let (world, server) = (World::new(), Canned::start(vec![framed(done()); 2]));
        let flags = ["--model", &format!("{name}[1m]"), "--effort", "low"];
        let command = bedrock(&world, &server, &flags);
        let (command, proof) = match is_signed {
            true => (with_keys(command), &AWS_KEYS[..]),
            false => (command.env(bearer[0].0, bearer[0].1), &bearer[..]),
        };
        command.run().ok().prints("Done.\n");
        let (ours, url) = (server.requests().remove(0), server.url());
        let place = [
            ("AWS_REGION", "eu-west-1"),
            ("ANTHROPIC_BEDROCK_BASE_URL", &url),
        ];
        let env = [&place, proof].concat();
        assert_eq!(
            sdk(&env, job(&world, &flags, "bedrock", id, &ours)),
            "Done."
        );
        are_alike(&ours, &server.requests()[1]);
        if is_signed {
            let body = str::from_utf8(&ours.bytes).unwrap();
            let job = json!({"do": "sign", "url": url.clone() + &ours.path, "headers": ours.headers, "body": body});
            assert_eq!(sdk(&env, job), ours.header("authorization"));
        }
    }
}

#[test]
#[ignore = "needs ci/models"]
fn requests_to_vertex_and_for_its_token_equal_the_official_sdks() {
    let (world, tokens) = (World::new(), google_tokens());
    let file = service_account(&world, &tokens);
    let server = Canned::start(vec![(200, server_sent(done())); 2]);
    let flags = ["--model", "claude-sonnet-4-5[1m]"];
    let command = vertex(&world, &server, &flags);
    command
        .env("GOOGLE_APPLICATION_CREDENTIALS", &file)
        .run()
        .ok();
    let (ours, url) = (server.requests().remove(0), server.url() + "/v1");
    let env = [
        ("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap()),
        ("CLOUD_ML_REGION", "us-east5"),
        ("ANTHROPIC_VERTEX_PROJECT_ID", "my-project"),
        ("ANTHROPIC_VERTEX_BASE_URL", &url),
    ];
    let job = job(
        &world,
        &flags,
        "vertex",
        "claude-sonnet-4-5@20250929",
        &ours,
    );
    assert_eq!(sdk(&env, job), "Done.");
    let mut theirs = server.requests().remove(1);
    let proof = theirs
        .headers
        .insert("authorization".into(), "Bearer token-0".into());
    assert_eq!(proof.unwrap(), "Bearer token-1");
    are_alike(&ours, &theirs);

    let [ours, theirs] = [0, 1].map(|number| {
        let mut fields = form(&tokens.requests()[number].bytes);
        let assertion = fields.remove("assertion").unwrap();
        let parts = assertion
            .split('.')
            .map(|it| BASE64_URL_SAFE_NO_PAD.decode(it).unwrap());
        let parts = parts
            .take(2)
            .map(|it| serde_json::from_slice::<Value>(&it).unwrap());
        let mut parts: Vec<_> = parts.collect();
        let [start, end] = ["iat", "exp"].map(|it| parts[1][it].take().as_i64().unwrap());
        (fields, parts, end - start)
    });
    assert_eq!(ours, theirs);
}

/// The agent, with a short prompt, at the llama.cpp server that `ci/models` has started.
fn local(world: &World, provider: &str) -> Cmd {
    let url = std::env::var("CORDON_TEST_LLAMA").expect("run ci/models");
    let row = json!({"window": 2048, "maxOutput": 48});
    world.user_settings(json!({"model": "smol", "cordon": {"models": {"smol": row}}}));
    let flags = ["--tools", "", "--system-prompt", "Answer in one sentence."];
    let command = world
        .cordon(["agent", "-p", "--provider", provider])
        .args(flags);
    let command = command.env("OPENAI_BASE_URL", format!("{url}/v1"));
    let command = command.env("ANTHROPIC_BASE_URL", url);
    let command = command.env("ANTHROPIC_AUTH_TOKEN", "none");
    command.deadline(std::time::Duration::from_secs(300))
}

#[test]
#[ignore = "needs ci/models"]
fn a_real_model_answers_through_both_apis_and_goes_on_without_an_image() {
    let source = json!({"type": "base64", "media_type": "image/png", "data": chat::PIXEL});
    let content = json!([{"type": "image", "source": source}, {"type": "text", "text": QUESTION}]);
    let pictured = json!({"type": "user", "message": {"role": "user", "content": content}});
    for provider in ["anthropic", "openai"] {
        let world = World::new();
        let result = local(&world, provider)
            .args(JSON)
            .arg(QUESTION)
            .run()
            .ok()
            .json();
        println!("{provider}: {} {}", result["result"], result["usage"]);
        assert!(result["result"].as_str().unwrap().contains("Paris"));
        assert!(result["usage"]["output_tokens"].as_u64().unwrap() > 0);

        let command = local(&world, provider)
            .args(STREAM)
            .args(["--input-format", "stream-json"]);
        let output = command.stdin(format!("{pictured}\n")).run().ok();
        output.stderr_has("images and PDFs are left out");
    }
}
