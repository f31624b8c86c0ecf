//! The web page, in Chromium. `page.py` has the steps.

use std::process::Command;

use super::support::installed;
use super::*;

const PLANTED: &str = "<img id=planted src=x onerror=alert(1)>";

fn browse(device: &str) {
    let world = World::new();
    world.write(
        "greet.py",
        "def greet(name):\n    return f\"Hi {name}\"\n\n\nprint(greet(\"you\"))\n",
    );
    let todo =
        |content, status| json!({"content": content, "status": status, "activeForm": content});
    let todos = [
        todo("Change the greeting", "completed"),
        todo(PLANTED, "in_progress"),
    ];
    let new = format!("f\"Good morning, {{name}}!\"  # \u{202e}{PLANTED}");
    let options = [
        json!({"label": "Quick", "description": "Only the unit tests"}),
        json!({"label": "Full", "description": PLANTED}),
    ];
    let asked = json!({"question": "Which tests?", "header": "Tests", "multiSelect": false, "options": options});
    let model = Model::start([
        Reply::text("I will read the file first.")
            .and_tool("Read", json!({"file_path": "greet.py"})),
        Reply::tool(
            "Edit",
            json!({"file_path": "greet.py", "old_string": "f\"Hi {name}\"", "new_string": new}),
        ),
        Reply::tool("TodoWrite", json!({"todos": todos})),
        bash(&format!(
            "echo '{PLANTED}'; curl -s http://example.invalid/"
        )),
        Reply::text(&format!(
            "## Done\n\nThe greeting is **friendlier** now:\n\n- `greet` says good morning\n- The upload was refused\n\n\
             ```sh\npython3 greet.py {}\n```\n{PLANTED} ![x](http://example.invalid/x.png)",
            "long".repeat(30)
        )),
        Reply::tool("AskUserQuestion", json!({"questions": [asked]})),
        bash("echo running $((4700 + 11)); sleep 600"),
    ]);
    let server = Served::start(
        &world,
        &model,
        &[
            "--allowedTools",
            "Bash",
            "--settings",
            r#"{"sandbox": {"network": {"deniedDomains": ["example.invalid"]}}}"#,
        ],
    );
    let browser = Command::new(installed("checkers/bin/python"))
        .args([
            "-I",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/remote/page.py"),
            device,
            &server.url(),
        ])
        .args([&server.token_file, &world.project])
        .output()
        .expect("run ci/setup");
    assert!(
        browser.status.success(),
        "{}",
        bstr::BStr::new(&browser.stderr)
    );
    model.finished();
    assert!(
        model
            .results()
            .iter()
            .any(|result| result.text.contains("Quick"))
    );
}

#[test]
fn the_page_does_a_whole_session_by_keyboard_alone_and_hostile_text_stays_text() {
    browse("desktop");
}

#[test]
fn the_page_does_a_whole_session_on_a_phone() {
    browse("phone");
}
