//! `cordon attach`.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::client::PATIENCE;
use super::support::web::{Server, respond};
use super::support::{Terminal, wait_until};
use super::*;

fn prompts(texts: impl IntoIterator<Item = String>) -> String {
    let line = |text| json!({"type": "user", "message": {"role": "user", "content": text}});
    texts
        .into_iter()
        .map(|text| format!("{}\n", line(text)))
        .collect()
}

/// Forwards a port, and cuts each connection after a random number of bytes in either direction.
/// Gives its own port, and the number of cuts.
fn cutting_proxy(port: u16) -> (u16, Arc<AtomicUsize>) {
    let (listener, cuts) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(AtomicUsize::new(0)),
    );
    let result = (listener.local_addr().unwrap().port(), Arc::clone(&cuts));
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[23; 32]);
    thread::spawn(move || {
        // The first connection looks the session up, which is not tried again.
        for (number, client) in listener.incoming().flatten().enumerate() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else {
                continue;
            };
            for (from, to, most) in [(&client, &server, 2_000), (&server, &client, 16_000)] {
                let (from, mut to, cuts) = (
                    from.try_clone().unwrap(),
                    to.try_clone().unwrap(),
                    Arc::clone(&cuts),
                );
                let budget = if number == 0 {
                    u64::MAX
                } else {
                    random.next_u64() % most
                };
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    let copied = io::copy(&mut (&from).take(budget), &mut to);
                    cuts.fetch_add(
                        usize::from(copied.is_ok_and(|count| count == budget)),
                        Ordering::Relaxed,
                    );
                    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                });
            }
        }
    });
    result
}

#[test]
fn no_line_is_lost_or_repeated_when_the_connection_is_cut_at_random_in_200_turns() {
    let asks = |turn: usize| turn.is_multiple_of(20);
    let script = (0..200).flat_map(|turn| {
        let call = asks(turn).then(|| write(&format!("file{turn}"), "x"));
        call.into_iter()
            .chain([Reply::text(&format!("Reply {turn}."))])
    });
    let (world, model) = (World::new(), Model::start(script));
    let server = Served::start(&world, &model, &[]);
    let (id, (port, cuts)) = (server.begin(json!({})), cutting_proxy(server.port));
    let url = format!("http://127.0.0.1:{port}/sessions/{id}");
    let (mut steady, mut attached) = (
        server.join(&id, 0),
        world
            .cordon(["attach", &url])
            .deadline(2 * PATIENCE)
            .spawn(),
    );
    for turn in 0..200 {
        attached.send(prompts([format!("Prompt {turn}.")]));
        if asks(turn) {
            let id = &steady.until("control_request")["request_id"];
            attached.wait_for(id.as_str().unwrap());
            let response =
                json!({"subtype": "success", "request_id": id, "response": {"behavior": "allow"}});
            attached.send(format!(
                "{}\n",
                json!({"type": "control_response", "response": response})
            ));
        }
        assert_eq!(steady.until("result")["result"], format!("Reply {turn}."));
    }
    let lines = attached.wait().ok().json_lines();
    model.finished();

    steady.lines.retain(|line| line["cordon_seq"].is_u64());
    assert_eq!(numbers(&lines), Vec::from_iter(1..=lines.len() as u64));
    assert!(lines.starts_with(&steady.lines));
    let taken: Vec<_> = of(&lines, "queued")
        .iter()
        .map(|line| line["content"].clone())
        .collect();
    assert_eq!(
        taken,
        Vec::from_iter((0..200).map(|turn| json!(format!("Prompt {turn}."))))
    );
    assert!(
        (0..200)
            .filter(|turn| asks(*turn))
            .all(|turn| world.exists(format!("file{turn}")))
    );
    let cuts = cuts.load(Ordering::Relaxed);
    println!("{cuts} cuts in {} lines", lines.len());
    assert!(cuts >= 100, "only {cuts} cuts");
}

#[test]
fn the_terminal_answers_a_question_leaves_and_a_viewer_sees_it_all() {
    let (world, model) = (
        World::new(),
        Model::start([write("new", "content\n"), Reply::text("All done.")]),
    );
    let server = Served::start(&world, &model, &[]);
    let mut terminal = Terminal::open(&world);
    terminal.enter(&format!("cordon attach {}", server.url()));
    let listed = || server.call("GET /sessions", Value::Null).1["sessions"][0].clone();
    wait_until("there is a session", || listed()["status"] == "idle");
    terminal.expect("> ");
    terminal.enter("make a file");
    terminal.expect("+content");
    terminal.expect("[n]o: ");
    // What is typed before a person could have read the question is dropped.
    thread::sleep(std::time::Duration::from_secs(2));
    terminal.enter("y");
    terminal.expect("All done.");
    assert_eq!(world.read("new"), "content\n");
    terminal.expect("> ");
    terminal.enter("/exit");
    terminal.expect("the session goes on");
    terminal.expect("<prompt>");

    terminal.enter(&format!("cordon attach --view {}", server.url()));
    terminal.expect("confined in");
    terminal.expect("make a file");
    terminal.expect("All done.");
    wait_until("the viewer is logged", || {
        logged(&world).contains("the server's view token")
    });
    let list = world.cordon(["attach", "--list", &server.url()]).run().ok();
    list.stdout_has(listed()["id"].as_str().unwrap())
        .stdout_has("idle     make a file");
}

#[test]
fn a_program_that_has_taken_the_port_is_not_given_the_token() {
    let (world, model) = (World::new(), Model::start([]));
    let server = Served::start(&world, &model, &[]);
    world.cordon(["attach", "--list", &server.url()]).run().ok();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let note = Arc::clone(&heard);
    let other = Server::on(
        TcpListener::bind("127.0.0.1:0").unwrap(),
        move |request, out| {
            note.lock()
                .unwrap()
                .push(request.header("authorization").to_owned());
            respond(out, 401, &[("cordon-proof", "00")], "{}")
        },
    );
    let attach = world.cordon(["attach", &format!("localhost:{}", other.port)]);
    attach.run().exits(125).stderr_has("so it was not sent");
    assert_eq!(*heard.lock().unwrap(), [""]);
}

#[test]
fn another_address_is_served_and_joined_by_tls_alone_and_stays_closed_to_commands() {
    let world = World::with_private_network();
    world
        .as_root("ip address add 192.0.2.7/32 dev lo")
        .run()
        .ok();
    let model = Model::on(world.listen("127.0.0.1", 8000), [Reply::text("Done.")]);
    let made = rcgen::generate_simple_self_signed(["192.0.2.7".to_owned()]).unwrap();
    world.write("cert.pem", made.cert.pem());
    world.write("key.pem", made.signing_key.serialize_pem());
    let server = Served::at(
        "0.0.0.0:7433",
        &world,
        &model,
        &["--tls-cert", "cert.pem", "--tls-key", "key.pem"],
    );
    let attach = |url: &str| {
        world
            .cordon(["attach", url, "--token-file"])
            .arg(&server.token_file)
    };
    attach("http://192.0.2.7:7433")
        .run()
        .exits(125)
        .stderr_has("in the clear");
    attach("https://192.0.2.7:7433")
        .run()
        .exits(125)
        .stderr_has("certificate");
    let trusting = attach("https://192.0.2.7:7433")
        .args(["--ca-file", "cert.pem"])
        .deadline(PATIENCE);
    let lines = trusting
        .stdin(prompts(["go".to_owned()]))
        .run()
        .ok()
        .json_lines();
    assert_eq!(of(&lines, "result")[0]["result"], "Done.");

    let curl = "curl -s --noproxy '' --cacert cert.pem https://192.0.2.7:7433/";
    world.unconfined(curl).run().stdout_has("<title>Cordon");
    world
        .unconfined(format!("{curl} -H 'Host: other.example'"))
        .run()
        .stdout_has("Host must be");
    let confined = world.confined_with(&["--allow-domain", "192.0.2.7:7433"], curl);
    confined.run().fails().stderr_has("Cordon's server");
}
