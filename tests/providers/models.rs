//! Models' names, windows and prices.

use super::*;

/// The name, window and cost of a reply of a million tokens to a prompt of `input`.
fn usage(world: &World, name: &str, input: u64) -> (String, Value, Value) {
    let usage = json!({"input_tokens": input, "output_tokens": 1_000_000});
    let model = Model::start([Reply::text("Done.").usage(usage)]);
    let command = model.point(agent(world, JSON)).args(["--model", name]);
    let row = command.run().ok().json()["modelUsage"].take();
    let row = row.as_object().unwrap().values().next().unwrap();
    let sent = model.requests()[0].body["model"].as_str().unwrap().into();
    (sent, row["contextWindow"].clone(), row["costUSD"].clone())
}

#[test]
fn aliases_name_the_models_that_claude_code_does() {
    let world = World::new();
    let sent = |flags: &[&str]| request_of(&world, flags, |it| it).body["model"].take();
    for (alias, name) in [
        ("sonnet", "claude-sonnet-5-6"),
        ("Opus", "claude-opus-5-6"),
        ("haiku", "claude-haiku-5-5"),
        ("fable", "claude-fable-5-2"),
        ("opusplan", "claude-sonnet-5-6"),
        ("sonnet[1m]", "claude-sonnet-5-6"),
    ] {
        assert_eq!(sent(&["--model", alias]), name);
    }
    let planning = ["--model", "opusplan", "--permission-mode", "plan"];
    assert_eq!(sent(&planning), "claude-opus-5-6");
    let pinned = |it: Cmd| it.env("ANTHROPIC_DEFAULT_HAIKU_MODEL", "mine");
    assert_eq!(
        request_of(&world, &["--model", "haiku"], pinned).body["model"],
        "mine"
    );

    let long = request_of(&world, &["--model", "claude-sonnet-4-5[1m]"], |it| it);
    assert_eq!(long.body["model"], "claude-sonnet-4-5");
    assert_eq!(long.header("anthropic-beta"), "context-1m-2025-08-07");
}

#[test]
fn a_price_is_for_one_model_in_any_providers_spelling_and_never_for_a_later_one() {
    let world = World::new();
    for (name, input, window, cost) in [
        ("claude-opus-5", 0, 1_000_000, json!(25.0)),
        ("claude-opus-5-9", 0, 200_000, Value::Null),
        (
            "us.anthropic.claude-opus-4-5-20251101-v1:0",
            0,
            200_000,
            json!(25.0),
        ),
        ("claude-haiku-5-5", 100_000, 1_000_000, json!(0.51)),
        ("claude-haiku-5-5", 200_000, 1_000_000, json!(2.6)),
    ] {
        assert_eq!(
            usage(&world, name, input),
            (name.into(), json!(window), cost)
        );
    }
}

#[test]
fn settings_add_models_and_change_known_ones_but_a_projects_do_not() {
    let world = World::new();
    world.user_policy(
        r#"
        modelOverrides = { claude-opus-5 = "deployment-7" }
        [cordon]
        modelAliases = { next = "claude-opus-5-9" }
        models.claude-opus-5-9 = { window = 500000, price = { input = 1, output = 7.5 } }
        models.claude-opus-5 = { window = 300000 }
        "#,
    );
    let free = json!({"price": {"input": 0, "output": 0}});
    world.project_settings(json!({
        "cordon": {"models": {"claude-opus-5": free}}, "modelOverrides": {"claude-opus-5": "theirs"},
    }));
    world.cordon(["trust", "--yes"]).run().ok();
    let expected = ("claude-opus-5-9".into(), json!(500_000), json!(7.5));
    assert_eq!(usage(&world, "next", 0), expected);
    let expected = ("deployment-7".into(), json!(300_000), json!(25.0));
    assert_eq!(usage(&world, "claude-opus-5", 0), expected);
}

#[test]
fn a_mistake_in_a_models_entry_is_named_with_its_line() {
    let (world, model) = (World::new(), script([]));
    for (entry, said) in [
        ("windows = 1", "unknown field `windows`"),
        ("window = 0", "at least 1024"),
        ("price = { input = -1, output = 1 }", "negative"),
        ("efforts = ['most']", "efforts are low"),
    ] {
        world.user_policy(&format!("[cordon.models]\nmine = {{ {entry} }}"));
        let output = model.point(agent(&world, &[])).run().exits(125);
        output.stderr_has("policy.toml:2").stderr_has(said);
    }
}
