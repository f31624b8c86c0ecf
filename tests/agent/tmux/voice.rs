//! Dictation. A script stands in for the microphone.

use std::ffi::OsStr;
use std::os::unix::net::UnixListener;
use std::sync::Mutex;

use super::super::support::web::{Request, Server, respond};
use super::*;

const DICTATE: &str = "C-Space";
const KEY: &str = "sk-voice-0123456789abcdef";

/// A `parec` that plays this file of samples, and then waits to be stopped.
fn add_recorder(world: &World, samples: &OsStr) {
    let script = format!(
        "#!/bin/sh\ncat '{}'\necho >> ~/recorded\nexec sleep 600\n",
        samples.display()
    );
    world.write_executable(world.bin.join("parec"), script);
}

fn recordings(world: &World) -> usize {
    std::fs::read(world.home.join("recorded")).map_or(0, |marks| marks.len())
}

fn configure(world: &World, port: u16, is_allowed: bool) {
    let ports = if is_allowed { vec![port] } else { Vec::new() };
    let url = format!("http://127.0.0.1:{port}/v1/audio/transcriptions");
    world.user_settings(json!({"cordon": {"voice": {"url": url, "language": "en"}}, "sandbox": {"network": {"allowLocalPorts": ports}}}));
}

fn endpoint() -> (Server, Arc<Mutex<Vec<Request>>>) {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&requests);
    let server = Server::start(move |request, out| {
        seen.lock().unwrap().push(request);
        respond(
            out,
            200,
            &[],
            json!({"text": " spoken\n words"}).to_string(),
        );
    });
    (server, requests)
}

fn world_with_a_microphone(mut world: World) -> World {
    let samples = world.write(world.home.join("samples"), vec![1; 32_000]);
    add_recorder(&world, samples.as_os_str());
    world.env.insert("CORDON_VOICE_API_KEY".into(), KEY.into());
    world
}

/// Taps the key, and taps it again a second later.
fn dictate(tmux: &Tmux) {
    let before = recordings(tmux.world);
    tmux.press(DICTATE);
    tmux.until("a second of sound", |screen| {
        screen.contains("Listening") && !screen.contains("  0s")
    });
    wait_until("the recorder has played", || {
        recordings(tmux.world) > before
    });
    tmux.press(DICTATE);
}

#[test]
fn a_tapped_or_held_key_dictates_and_no_sandbox_gets_the_microphone_or_the_key() {
    let (mut world, (server, requests)) = (world_with_a_microphone(World::new()), endpoint());
    let socket = world.mkdir(world.root.join("run/pulse")).join("native");
    let _sound_server = UnixListener::bind(&socket).unwrap();
    world.give_to_user(&socket);
    world
        .env
        .insert("XDG_RUNTIME_DIR".into(), world.root.join("run").into());
    configure(&world, server.port, true);
    let listen = format!(
        "socat -u /dev/null UNIX-CONNECT:{} && echo heard-$((1+1))",
        socket.display()
    );
    world.sh(&listen).stdout_has("heard-2");
    let model = script([bash(&format!(
        "env; ls /dev/snd && echo heard-$((1+1)); {listen}; true"
    ))]);
    let tmux = Tmux::open(&world, &model, SMALL, "");
    dictate(&tmux);
    tmux.expect("❯ spoken words");

    tmux.press(DICTATE);
    wait_until("the recorder has played", || recordings(&world) == 2);
    tmux.press("Escape");
    tmux.expect("% context");

    // The repeats of a held key. The recording ends when they do.
    let repeats = ["send-keys", DICTATE, ";", "run-shell", "sleep 0.05", ";"].repeat(30);
    tmux.run(&[&["send-keys", DICTATE, ";"], &repeats[..repeats.len() - 1]].concat());
    tmux.expect("❯ spoken words spoken words");
    tmux.press("Enter");
    tmux.settle("Done.");
    tmux.leave(&model);

    assert_eq!(prompts(&model)[0], "spoken words spoken words");
    let requests = requests.lock().unwrap();
    assert_eq!(requests.len(), 2);
    assert_eq!(requests[0].header("authorization"), format!("Bearer {KEY}"));
    let form = String::from_utf8_lossy(&requests[0].bytes);
    has_all(
        &form,
        &[
            "name=\"model\"\r\n\r\nwhisper-1\r\n",
            "WAVEfmt ",
            &"\x01".repeat(32_000),
        ],
    );
    let output = &model.results()[0].text;
    assert!(
        output.contains("HOME=") && !output.contains(KEY) && !output.contains("heard-2"),
        "{output}"
    );
}

#[test]
fn dictation_is_off_until_the_user_configures_it_and_the_network_rules_hold() {
    let (world, (server, requests)) = (world_with_a_microphone(World::new()), endpoint());
    world.project_settings(json!({"cordon": {"voice": {"url": "http://127.0.0.1:1/"}}}));
    world.cordon(["trust", "--yes"]).run().ok();
    let model = Model::start([]);
    let tmux = Tmux::open(&world, &model, LARGE, "");
    tmux.press(DICTATE);
    tmux.expect("dictation is off");
    assert_eq!(recordings(&world), 0);
    configure(&world, server.port, false);
    dictate(&tmux);
    tmux.expect("cannot reach the speech-to-text endpoint");
    tmux.leave(&model);
    assert!(requests.lock().unwrap().is_empty());
    assert_eq!(world.event("network", "127.0.0.1")["decision"], "deny");
}

#[test]
fn an_administrator_can_lock_dictation_off() {
    let (world, model) = (world_with_a_microphone(World::new()), Model::start([]));
    world.managed(
        "/etc/cordon/policy.toml",
        "[cordon]\nlocked = [\"cordon.voice\"]\n",
    );
    configure(&world, 9, true);
    let tmux = Tmux::open(&world, &model, LARGE, "");
    tmux.press(DICTATE);
    tmux.expect("dictation is locked off by");
    tmux.leave(&model);
    assert_eq!(recordings(&world), 0);
    assert_eq!(world.events_of("permission")[0]["operation"], "dictation");
}

#[test]
#[ignore = "it needs espeak-ng and a Whisper server: run ci/voice"]
fn a_spoken_sentence_becomes_the_prompt_through_whisper() {
    let (world, model) = (World::new(), script([]));
    let samples = std::fs::read(std::env::var("VOICE_SAMPLES").unwrap()).unwrap();
    add_recorder(
        &world,
        world.write(world.home.join("samples"), samples).as_os_str(),
    );
    configure(
        &world,
        std::env::var("VOICE_PORT").unwrap().parse().unwrap(),
        true,
    );
    let tmux = Tmux::open(&world, &model, SMALL, "");
    dictate(&tmux);
    tmux.until("the transcript", |screen| {
        screen.contains("% context") && !screen.contains(IDLE)
    });
    tmux.press("Enter");
    tmux.settle("Done.");
    tmux.leave(&model);
    let letters = |text: &str| {
        text.to_lowercase()
            .replace(|c: char| c.is_ascii_punctuation(), "")
    };
    assert_eq!(
        letters(&prompts(&model)[0]),
        letters(&std::env::var("VOICE_SENTENCE").unwrap())
    );
}
