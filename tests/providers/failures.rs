//! How long the agent waits after a failure, and what it calls that.

use super::*;

#[test]
fn a_wait_of_nothing_backs_off_and_a_date_is_obeyed() {
    let server = Canned::answering(|number, _, out| {
        let later = |seconds| {
            let time = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
            time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
        };
        let wait = ["0".to_owned(), later(-60), later(3600)];
        respond(out, 429, &[("retry-after", &wait[number])], "busy");
    });
    let world = World::new();
    let command = agent(&world, STREAM).env("ANTHROPIC_BASE_URL", server.url());
    let output = command.env("ANTHROPIC_API_KEY", "k").run().exits(1);
    let lines = output.json_lines();
    let retries = lines_of(&lines, "api_retry");
    let delay = |number: usize| retries[number]["retry_delay_ms"].as_u64().unwrap();
    assert!(delay(0) >= 375 && delay(1) >= 750, "{retries:?}");
    // An hour is too long to wait, so there is no further attempt.
    assert_eq!((retries.len(), server.requests().len()), (2, 3));
}

#[test]
fn a_retry_and_a_failures_hook_name_the_error_as_the_sdk_does() {
    let busy = |status| Reply::status(status, "busy").header("retry-after-ms", "1");
    let model = Model::start([busy(429), busy(529), busy(503), Reply::status(404, "no")]);
    let world = World::new();
    let hook = json!({"type": "command", "command": "cat > failure"});
    world.user_settings(json!({"hooks": {"StopFailure": [{"hooks": [hook]}]}}));
    let output = model.point(agent(&world, STREAM)).run().exits(1);
    let lines = output.json_lines();
    let retries = lines_of(&lines, "api_retry").into_iter();
    let errors = Value::from_iter(retries.map(|line| line["error"].clone()));
    assert_eq!(errors, json!(["rate_limit", "overloaded", "server_error"]));
    assert!(
        world
            .read("failure")
            .contains(r#""error":"model_not_found""#)
    );
}

#[test]
fn the_fallback_models_of_the_settings_take_over_in_turn() {
    let (world, absent) = (World::new(), || Reply::status(404, "no such model"));
    world.user_settings(json!({"model": "a", "fallbackModel": ["b", "haiku"]}));
    let model = script([absent(), absent()]);
    model.point(agent(&world, &[])).run().ok();
    let names = model.requests().into_iter();
    let names = Value::from_iter(names.map(|it| it.body["model"].clone()));
    assert_eq!(names, json!(["a", "b", "claude-haiku-5-5"]));
}
