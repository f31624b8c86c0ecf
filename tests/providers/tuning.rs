//! Thinking and effort.

use super::*;

/// The request's `thinking` and effort.
fn asked(world: &World, flags: &str) -> Value {
    let flags: Vec<_> = flags.split_whitespace().collect();
    let body = request_of(world, &flags, |it| it).body;
    json!([body["thinking"], body["output_config"]["effort"]])
}

fn shown() -> Value {
    json!({"type": "adaptive", "display": "summarized"})
}

#[test]
fn a_model_is_asked_to_show_its_notes_and_only_for_what_it_takes() {
    let world = World::new();
    let budget = |tokens| json!({"type": "enabled", "budget_tokens": tokens});
    for (flags, expected) in [
        ("", json!([shown(), null])),
        ("--thinking disabled --effort max", json!([shown(), "max"])),
        (
            "--thinking-display omitted",
            json!([{"type": "adaptive", "display": "omitted"}, null]),
        ),
        (
            "--model claude-opus-4-6 --effort xhigh",
            json!([shown(), "high"]),
        ),
        (
            "--model claude-opus-5 --thinking disabled --effort max",
            json!([{"type": "disabled"}, "high"]),
        ),
        (
            "--model claude-haiku-4-5 --effort low --max-thinking-tokens 99999",
            json!([budget(31_999), null]),
        ),
        ("--model mystery", json!([null, null])),
        (
            "--model mystery --max-thinking-tokens 5 --effort low",
            json!([budget(1024), "low"]),
        ),
    ] {
        assert_eq!(asked(&world, flags), expected, "{flags}");
    }
}

#[test]
fn settings_choose_the_effort_and_an_administrator_caps_or_locks_it() {
    let world = World::new();
    world.user_settings(json!({"effortLevel": "xhigh", "alwaysThinkingEnabled": false}));
    assert_eq!(asked(&world, "")[1], "xhigh");
    assert_eq!(
        asked(&world, "--model claude-opus-5")[0]["type"],
        "disabled"
    );
    world.managed(MANAGED, json!({"maxEffortLevel": "medium"}));
    assert_eq!(asked(&world, "--effort max")[1], "medium");
    world.managed(MANAGED, json!({"lockedEffortLevel": "high"}));
    assert_eq!(asked(&world, "--effort low")[1], "high");
}
