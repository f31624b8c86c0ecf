//! Puts a session's `can_use_tool` to the editor, as `session/request_permission`.

use std::path::Path;

use agent_client_protocol::v1::schema::RequestPermissionRequest;
use serde_json::{Map, Value, json};

use super::Editor;
use super::calls::{self, code, fenced, markdown};
use crate::lines::{items, text};

const VIA: &str = "the editor";
const NO: &str = "no";

/// The session whose question it is.
pub struct Asker<'a> {
    pub editor: &'a Editor,
    pub id: &'a str,
    pub cwd: &'a Path,
}

/// Gives the response. Anything but a choice that was offered is a no.
pub async fn ask(session: &Asker<'_>, request: &Value) -> Value {
    let allowed = match text(&request["tool_name"]) {
        "AskUserQuestion" => choose(session, request).await,
        _ => permit(session, request).await,
    };
    let mut response =
        allowed.unwrap_or(json!({"behavior": "deny", "message": "The user said no."}));
    response["cordon"]["via"] = VIA.into();
    response
}

async fn permit(session: &Asker<'_>, request: &Value) -> Option<Value> {
    let (tool, input, own) = (
        text(&request["tool_name"]),
        &request["input"],
        &request["cordon"],
    );
    let mut call = calls::describe(&request["tool_use_id"], tool, input, session.cwd);
    let path = Path::new(text(&call["locations"][0]["path"]));
    let mut content = calls::hunks(path, text(&own["diff"]));
    if content.is_empty() {
        content = items(&call["content"]).to_vec();
    }
    // A title may be cut short, and what is allowed must be seen whole.
    if content.is_empty() {
        let whole = input["command"]
            .as_str()
            .map_or_else(|| format!("{input:#}"), str::to_owned);
        let lines: Vec<_> = whole.lines().map(cordon_text::printable).collect();
        content.push(markdown(&fenced(&lines.join("\n"))));
    }
    if let (_, Some(warning)) = cordon_frontend::terminal::split_warning(text(&own["diff"])) {
        content.push(markdown(&code(warning)));
    }
    if input["dangerouslyDisableSandbox"] == true {
        call["title"] = format!("OUTSIDE the sandbox: {}", text(&call["title"])).into();
    }
    if let Some(reason) = request["decision_reason"].as_str() {
        content.push(markdown(&format!("Asked because of {}.", code(reason))));
    }
    call["content"] = content.into();

    // Editors tell options apart by kind, so a grant for ever could be chosen in place of a session's.
    let choices = [
        ("once", "Allow", "allow_once"),
        ("session", "Allow for this session", "allow_always"),
    ];
    let is_offered =
        |lasts: &str| lasts == "once" || items(&own["answers"]).iter().any(|it| it == lasts);
    let choices = choices.iter().filter(|choice| is_offered(choice.0));
    let options =
        choices.map(|(id, name, kind)| json!({"optionId": id, "name": name, "kind": kind}));
    let lasts = put(session, call, options.collect(), "Refuse").await?;
    Some(json!({"behavior": "allow", "cordon": {"lasts": lasts}}))
}

/// The protocol's question has one answer, so each of the model's is put by itself.
async fn choose(session: &Asker<'_>, request: &Value) -> Option<Value> {
    let (mut input, mut answers) = (request["input"].clone(), Map::new());
    for question in items(&input["questions"]) {
        let choices = items(&question["options"]);
        let explained = choices
            .iter()
            .map(|it| format!("- {}: {}", text(&it["label"]), text(&it["description"])));
        let call = json!({
            "toolCallId": request["tool_use_id"], "title": question["question"], "kind": "other",
            "content": [markdown(&explained.collect::<Vec<_>>().join("\n"))],
        });
        let options = choices.iter().enumerate().map(|(index, choice)| {
            json!({"optionId": index.to_string(), "name": choice["label"], "kind": "allow_once"})
        });
        let index: usize = put(session, call, options.collect(), "Do not answer")
            .await?
            .parse()
            .ok()?;
        answers.insert(
            text(&question["question"]).to_owned(),
            choices[index]["label"].clone(),
        );
    }
    input
        .as_object_mut()?
        .insert("answers".to_owned(), answers.into());
    Some(json!({"behavior": "allow", "updatedInput": input}))
}

/// The id of the option that was chosen, unless it is the refusal.
async fn put(
    session: &Asker<'_>,
    call: Value,
    mut options: Vec<Value>,
    refusal: &str,
) -> Option<String> {
    options.push(json!({"optionId": NO, "name": refusal, "kind": "reject_once"}));
    let request = json!({"sessionId": session.id, "toolCall": call, "options": options});
    let request: RequestPermissionRequest = serde_json::from_value(request).ok()?;
    let response = json!(
        session
            .editor
            .send_request(request)
            .block_task()
            .await
            .ok()?
    );
    let chosen = &response["outcome"]["optionId"];
    let is_yes = chosen != NO && options.iter().any(|option| option["optionId"] == *chosen);
    is_yes.then(|| text(chosen).to_owned())
}
