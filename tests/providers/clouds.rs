//! Bedrock and Vertex. `outside` compares the same requests with those of the official SDKs.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};

use super::*;

pub const AWS_KEYS: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "ASIAFROMTHEVARIABLE0"),
    ("AWS_SECRET_ACCESS_KEY", "secret/0123456789abcdef"),
    ("AWS_SESSION_TOKEN", "session+0123456789abcdef=="),
];

fn frame(headers: [(&str, &str); 2], payload: Value) -> Vec<u8> {
    let mut fields = Vec::new();
    for (name, value) in headers {
        fields.push(name.len() as u8);
        fields.extend(name.bytes().chain([7, 0, value.len() as u8]));
        fields.extend(value.bytes());
    }
    let payload = payload.to_string().into_bytes();
    let lengths = [16 + fields.len() + payload.len(), fields.len()];
    let mut frame = lengths.map(|it| (it as u32).to_be_bytes()).concat();
    for part in [Vec::new(), [fields, payload].concat()] {
        frame.extend(part);
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
    }
    frame
}

pub fn framed(events: Vec<Value>) -> (u16, Vec<u8>) {
    let chunk = |event: Value| {
        let headers = [(":event-type", "chunk"), (":message-type", "event")];
        let bytes = BASE64_STANDARD.encode(event.to_string());
        frame(headers, json!({"bytes": bytes, "p": "abcdefgh"}))
    };
    (200, events.into_iter().flat_map(chunk).collect())
}

pub fn bedrock(world: &World, server: &Canned, flags: &[&str]) -> Cmd {
    let command = agent(world, flags).env("CLAUDE_CODE_USE_BEDROCK", "1");
    let command = command.env("AWS_REGION", "eu-west-1");
    command.env("ANTHROPIC_BEDROCK_BASE_URL", server.url())
}

pub fn with_keys(command: Cmd) -> Cmd {
    let keys = AWS_KEYS.into_iter();
    keys.fold(command, |command, (name, value)| command.env(name, value))
}

pub fn vertex(world: &World, server: &Canned, flags: &[&str]) -> Cmd {
    let command = agent(world, flags).env("CLAUDE_CODE_USE_VERTEX", "true");
    let command = command.env("CLOUD_ML_REGION", "us-east5");
    let command = command.env("ANTHROPIC_VERTEX_PROJECT_ID", "my-project");
    command.env("ANTHROPIC_VERTEX_BASE_URL", server.url() + "/v1")
}

pub fn google_tokens() -> Canned {
    Canned::answering(|number, _, out| {
        let token = json!({"access_token": format!("token-{number}"), "expires_in": 3600});
        respond(out, 200, &[], token.to_string());
    })
}

/// Writes `~/key.json`, with its key in `~/key.pem`.
pub fn service_account(world: &World, tokens: &Canned) -> std::path::PathBuf {
    world.sh("openssl genpkey -algorithm RSA -out ~/key.pem 2>/dev/null");
    let account = json!({
        "type": "service_account", "client_email": "a@my-project.test", "private_key_id": "1",
        "private_key": world.read(world.home.join("key.pem")), "token_uri": tokens.url() + "/token",
    });
    world.write(world.home.join("key.json"), account.to_string())
}

/// Who has signed a request, and for which region.
fn signer(request: &Request) -> String {
    let proof = request.header("authorization");
    let scope = proof.strip_prefix("AWS4-HMAC-SHA256 Credential=").unwrap();
    let parts: Vec<_> = scope.split('/').collect();
    format!("{} {}", parts[0], parts[2])
}

#[test]
fn claude_codes_variable_chooses_bedrock_whose_keys_reach_no_command() {
    let world = World::new();
    let server = Canned::start([framed(runs("env")), framed(done())]);
    let flags = [JSON, &["--pass-env", "AWS_SECRET_ACCESS_KEY"]].concat();
    let command = with_keys(bedrock(&world, &server, &flags)).env("COPY", AWS_KEYS[2].1);
    let result = command.env("ANTHROPIC_API_KEY", "k").run().ok().json();
    assert!((result["total_cost_usd"].as_f64().unwrap() - 0.009).abs() < 1e-9);
    let request = &server.requests()[1];
    assert_eq!(
        request.path,
        "/model/eu.anthropic.claude-sonnet-4-5-20250929-v1:0/invoke-with-response-stream"
    );
    assert_eq!(signer(request), "ASIAFROMTHEVARIABLE0 eu-west-1");
    assert_eq!(request.header("x-amz-security-token"), AWS_KEYS[2].1);
    assert_eq!(request.header("x-api-key"), "");
    assert_eq!(request.body["anthropic_version"], "bedrock-2023-05-31");
    assert!(request.body["model"].is_null() && request.body["stream"].is_null());
    let sent = request.body.to_string();
    assert!(sent.contains("AWS_REGION=") && !sent.contains("0123456789abcdef"));
}

#[test]
fn aws_keys_come_from_a_profile_however_it_is_saved_or_from_a_command() {
    let world = World::new();
    let signed = |profile: &str| {
        let server = Canned::start([framed(done())]);
        let command = bedrock(&world, &server, &[]).env_remove("AWS_REGION");
        command.env("AWS_PROFILE", profile).run().ok();
        signer(&server.requests()[0])
    };
    let exported = |id| json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": "s"});
    let config = format!(
        "\u{feff}[profile file] # mine\r\nregion=us-west-2 ; near\r\n\r\n[profile sso]\r\nregion = eu-north-1\r\nsso_session = a\r\n\
         [profile process]\r\nREGION = ap-south-1\r\ncredential_process = echo '{}'\r\n",
        exported("PROCESS")
    );
    world.write(world.home.join(".aws/config"), config);
    let keys =
        "[file]\n# aws_access_key_id = OLD\naws_access_key_id = FILE\naws_secret_access_key = s";
    let utf16 = "\u{feff}".encode_utf16().chain(keys.encode_utf16());
    let utf16 = Vec::from_iter(utf16.flat_map(u16::to_le_bytes));
    world.write(world.home.join(".aws/credentials"), utf16);
    let tool = format!(
        "#!/bin/sh\n[ $AWS_PROFILE = sso ] && echo '{}'",
        exported("CLI")
    );
    world.write_executable(world.bin.join("aws"), tool);
    assert_eq!(signed("file"), "FILE us-west-2");
    assert_eq!(signed("process"), "PROCESS ap-south-1");
    assert_eq!(signed("sso"), "CLI eu-north-1");
    let export = format!("echo '{}'", json!({"Credentials": exported("EXPORT")}));
    world.user_settings(json!({"awsCredentialExport": export}));
    assert_eq!(signed("file"), "EXPORT us-west-2");
}

#[test]
fn bedrock_takes_its_own_api_key_or_none_behind_a_gateway() {
    let (world, server) = (World::new(), Canned::start(vec![framed(done()); 2]));
    let command = || bedrock(&world, &server, &[]);
    command().env("AWS_BEARER_TOKEN_BEDROCK", "t").run().ok();
    command()
        .env("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1")
        .run()
        .ok();
    let requests = server.requests();
    let proofs = Vec::from_iter(requests.iter().map(|it| it.header("authorization")));
    assert_eq!(proofs, ["Bearer t", ""]);
}

#[test]
fn a_damaged_frame_or_an_exception_is_tried_again() {
    let mut damaged = framed(done());
    damaged.1[80] ^= 1;
    let headers = [
        (":exception-type", "throttlingException"),
        (":message-type", "exception"),
    ];
    let throttled = (200, frame(headers, json!({"message": "slow down"})));
    let server = Canned::start([damaged, throttled, framed(done())]);
    let world = World::new();
    let output = with_keys(bedrock(&world, &server, STREAM)).run().ok();
    let lines = output.json_lines();
    let retries = lines_of(&lines, "api_retry");
    assert_eq!(
        retries[0]["cordon"]["message"],
        "the stream has a damaged frame"
    );
    assert_eq!(retries[1]["error"], "rate_limit");
}

#[test]
fn what_a_cloud_lacks_stops_the_start_with_the_remedy() {
    let (world, server) = (World::new(), Canned::start([]));
    let (aws, google) = (
        || bedrock(&world, &server, &[]),
        || vertex(&world, &server, &[]),
    );
    for (command, said) in [
        (aws(), "no AWS credentials"),
        (aws().env_remove("AWS_REGION"), "export AWS_REGION="),
        (aws().env("AWS_REGION", "a.test/"), "not a region"),
        (aws().env("CLAUDE_CODE_USE_VERTEX", "1"), "only one of"),
        (aws().env("CLAUDE_CODE_USE_FOUNDRY", "1"), "does not offer"),
        (google(), "gcloud auth application-default login"),
        (google().env_remove("CLOUD_ML_REGION"), "needs a region"),
        (
            google().env_remove("ANTHROPIC_VERTEX_PROJECT_ID"),
            "needs a project",
        ),
    ] {
        command.run().exits(125).stderr_has(said);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_service_account_signs_for_one_token_and_its_file_is_hidden_from_commands() {
    let (world, tokens) = (World::new(), google_tokens());
    let file = service_account(&world, &tokens);
    world.confined("cat ~/key.json").run().ok();
    let replies = [runs("cat ~/key.json"), done()];
    let server = Canned::start(replies.map(|it| (200, server_sent(it))));
    let command = vertex(&world, &server, &["--model", "haiku"]);
    command
        .env("GOOGLE_APPLICATION_CREDENTIALS", file)
        .run()
        .ok();

    let request = &server.requests()[1];
    assert_eq!(
        request.path,
        "/v1/projects/my-project/locations/us-east5/publishers/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict"
    );
    assert_eq!(request.header("authorization"), "Bearer token-0");
    assert_eq!(request.body["anthropic_version"], "vertex-2023-10-16");
    let result = &request.body["messages"][2]["content"][0];
    assert!(result["is_error"] == true && !result.to_string().contains("PRIVATE KEY"));

    let assertion = &form(&tokens.requests()[0].bytes)["assertion"];
    let (signed, signature) = assertion.rsplit_once('.').unwrap();
    world.write("signed", signed);
    world.write(
        "signature",
        BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap(),
    );
    world.sh("openssl dgst -sha256 -prverify ~/key.pem -signature signature signed");
}

#[test]
fn a_users_google_login_is_refreshed_again_when_its_token_is_refused() {
    let (world, tokens) = (World::new(), google_tokens());
    let login = json!({
        "type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": "r",
        "token_uri": tokens.url(),
    });
    let file = ".config/gcloud/application_default_credentials.json";
    world.write(world.home.join(file), format!("\u{feff}{login:#}\r\n"));
    let expired = json!([{"error": {"code": 401, "message": "expired"}}]).to_string();
    let server = Canned::start([(401, expired.into()), (200, server_sent(done()))]);
    vertex(&world, &server, &[]).run().ok().prints("Done.\n");
    assert_eq!(form(&tokens.requests()[0].bytes)["refresh_token"], "r");
    assert_eq!(
        server.requests()[1].header("authorization"),
        "Bearer token-1"
    );

    world.write(world.home.join(file), r#"{"type": "external_account"}"#);
    world.write_executable(world.bin.join("gcloud"), "#!/bin/sh\necho printed");
    let server = Canned::start([(200, server_sent(done()))]);
    vertex(&world, &server, &[]).run().ok();
    assert_eq!(
        server.requests()[0].header("authorization"),
        "Bearer printed"
    );
}
