//! WebFetch, WebSearch, and the connection to the model.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Barrier};

use super::support::web::{Request, Server, respond};
use super::*;

fn site() -> Server {
    let meeting = Arc::new(Barrier::new(2));
    Server::start(move |request, out| {
        let html = [("content-type", "text/html; charset=ISO-8859-1")];
        match request.path.as_str() {
            "/page" => respond(
                out,
                200,
                &html,
                b"<script>no()</script><h1>Caf\xe9</h1><p>A <a href='/x'>link</a></p>",
            ),
            "/deep" => respond(out, 200, &html, "<div>".repeat(100_000)),
            "/nested" => respond(out, 200, &html, "<div>".repeat(480) + "inside"),
            "/declared" => respond(
                out,
                200,
                &[("content-type", "text/html")],
                b"<meta charset=koi8-r>\xc4\xc1",
            ),
            "/moved" => respond(out, 302, &[("location", "page")], ""),
            "/round" => respond(out, 302, &[("location", "/round")], ""),
            "/away" => {
                let other_name = request
                    .header("host")
                    .replace("127.0.0.1", "http://localhost");
                respond(out, 301, &[("location", &other_name)], "")
            }
            "/headers" => respond(out, 200, &[], format!("{:?}", request.headers)),
            "/meet" => respond(out, 200, &[], format!("{:?}", meeting.wait())),
            _ => respond(out, 404, &[], "nothing here"),
        }
    })
}

fn fetching(calls: impl FnOnce(&dyn Fn(&str) -> Value) -> Vec<Reply>) -> Vec<ToolResult> {
    let site = site();
    let host = format!("127.0.0.1:{}", site.port);
    let calls = calls(&|path| json!({"url": format!("http://{host}/{path}")}));
    results(
        &World::new(),
        &["--allow-domain", &host, "--allowedTools", "WebFetch"],
        calls,
    )
}

#[test]
fn a_page_comes_as_markdown_and_redirects_stay_on_its_site() {
    let results = fetching(|url| {
        ["moved", "away", "round", "gone", "headers"]
            .map(|path| Reply::tool("WebFetch", url(path)))
            .into()
    });
    assert_eq!(results[0].text, "# Café\n\nA [link](/x)");
    gave(&results[1], "has moved to http://localhost:");
    failed(&results[2], "redirects");
    failed(&results[3], "404");
    gave(&results[4], "cordon/");
    assert!(!results[4].text.contains("api-key"));
}

#[test]
fn a_page_that_is_nested_too_deep_costs_one_call_and_a_pages_own_charset_is_followed() {
    let results = fetching(|url| {
        ["deep", "nested", "declared"]
            .map(|path| Reply::tool("WebFetch", url(path)))
            .into()
    });
    failed(&results[0], "nested more than 512 deep");
    gave(&results[1], "inside");
    gave(&results[2], "да");
}

#[test]
fn calls_that_only_read_run_at_the_same_time() {
    let results = fetching(|url| {
        vec![Reply::tool("WebFetch", url("meet")).and_tool("WebFetch", url("meet"))]
    });
    assert!(results.len() == 2 && results.iter().all(|result| !result.is_error));
}

#[test]
fn a_search_needs_leave_and_shows_nothing_of_a_denied_site() {
    let world = World::new();
    let search = || {
        Reply::tool(
            "WebSearch",
            json!({"query": "rust", "blocked_domains": ["c.invalid"]}),
        )
    };
    let found = || {
        let source = |site| json!({"type": "web_search_result", "title": format!("On {site}"), "url": format!("https://{site}.invalid/")});
        let sources = json!({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [source("a"), source("b")]});
        Reply::default()
            .and_block(sources)
            .and_text("Both agree.")
            .when("web_search_20250305")
    };
    failed(&results(&world, &[], [search()])[0], "approval");

    let model = script([search(), found()]);
    agent(&world, &model, &["--allowedTools", "WebSearch"])
        .run()
        .ok();
    assert_eq!(
        model.results()[0].text,
        "Both agree.\n- On a: https://a.invalid/\n- On b: https://b.invalid/"
    );
    assert_eq!(
        model.requests()[1].body["tools"][0]["blocked_domains"],
        json!(["c.invalid"])
    );
    assert!(!sent(&model, 0).contains("web_search_2"));

    world.user_settings(json!({"sandbox": {"network": {"deniedDomains": ["b.invalid"]}}}));
    let text = &results(
        &world,
        &["--allowedTools", "WebSearch"],
        [search(), found()],
    )[0]
    .text;
    assert!(
        text.contains("On a") && !text.contains("On b") && !text.contains("agree"),
        "{text}"
    );
}

#[test]
fn the_requests_of_a_conversation_share_one_connection() {
    let model = script([read("missing"), read("absent")]);
    let (port, listener) = (model.port(), TcpListener::bind("127.0.0.1:0").unwrap());
    let front = format!("http://{}", listener.local_addr().unwrap());
    // The model closes each connection. This front keeps one open, and refuses a second.
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        drop(listener);
        while let Some(mut request) = Request::read(&stream) {
            let body = request.body.to_string();
            request
                .headers
                .insert("content-length".into(), body.len().to_string());
            let head: String = request
                .headers
                .iter()
                .map(|(name, value)| format!("{name}: {value}\r\n"))
                .collect();
            let mut behind = TcpStream::connect(("127.0.0.1", port)).unwrap();
            write!(behind, "POST {} HTTP/1.1\r\n{head}\r\n{body}", request.path).unwrap();
            let response = std::io::read_to_string(behind).unwrap();
            let (head, events) = response.split_once("connection: close\r\n\r\n").unwrap();
            let chunks = format!("{:x}\r\n{events}\r\n0\r\n\r\n", events.len());
            let response = format!("{head}transfer-encoding: chunked\r\n\r\n{chunks}");
            stream.write_all(response.as_bytes()).unwrap();
        }
    });
    let world = World::new();
    let run = agent(&world, &model, &[])
        .env("ANTHROPIC_BASE_URL", front)
        .run();
    run.ok().prints("Done.\n");
    model.finished();
}

#[test]
fn a_prompt_is_answered_by_a_model_without_tools_or_else_the_page_comes() {
    let results = fetching(|url| {
        let ask = |prompt| {
            let input = json!({"url": url("page")["url"], "prompt": prompt});
            Reply::tool("WebFetch", input)
        };
        vec![
            ask("Which title?"),
            Reply::text("It is Café.").when("(/x)\\n</page>\\n\\nWhich title?"),
            ask("Which link?"),
            Reply::status(400, "no such thing").when("</page>\\n\\nWhich link?"),
        ]
    });
    assert_eq!(results[0].text, "It is Café.");
    gave(&results[1], "no such thing]\n# Café");
}
