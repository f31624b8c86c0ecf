//! Serves the terminal's external editor and its dictation.
//!
//! The editor and the recorder run outside every sandbox, so they are found where none can write.
//! The sound goes out under the commands' network rules, with a key that only the supervisor holds.

use std::ffi::OsString;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context as _, anyhow, bail, ensure};
use cordon_audit::{Event, Kind};
use cordon_policy::Decision;
use cordon_protocol::Channel;
use cordon_protocol::agent::new_id;
use cordon_protocol::input::{Errand, LONGEST_RECORDING, Outcome, Program, SAMPLE_RATE};
use cordon_settings::Status;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};

use crate::agent::operators;
use crate::approvals::{Writable, find_program};
use crate::{Context, Live};

const URL: &str = "cordon.voice.url";
const KEY: &str = "CORDON_VOICE_API_KEY";
const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_TRANSCRIPT: usize = 1 << 20;
const EDITORS: [&str; 3] = ["editor", "vi", "nano"];
const RECORDERS: [&str; 3] = [
    "parec --format=s16le --rate=16000 --channels=1 --latency-msec=50",
    "arecord -q -t raw -f S16_LE -r 16000 -c 1",
    "rec -q -t raw -e signed -b 16 -L -r 16000 -c 1 -",
];
/// How the names start of the variables that these programs get.
#[rustfmt::skip]
const VARIABLES: [&str; 22] = [
    "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_", "TERM", "COLORTERM", "TMPDIR", "TMUX", "XDG_", "DISPLAY",
    "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "VSCODE_IPC_HOOK", "VIM", "NVIM", "PULSE_",
    "PIPEWIRE_", "ALSA_", "AUDIODEV",
];

/// Returns when the front end has gone.
pub fn serve(live: &Live, channel: &Channel) -> io::Result<()> {
    while let Some((errand, _)) = channel.receive()? {
        live.refresh();
        let outcome = carry_out(live, &live.context(), errand);
        channel.send(&outcome.map_err(|error| format!("{error:#}")), &[])?;
    }
    Ok(())
}

fn carry_out(live: &Live, context: &Context, errand: Errand) -> anyhow::Result<Outcome> {
    match errand {
        Errand::Editor => {
            let chosen = ["VISUAL", "EDITOR"]
                .into_iter()
                .find_map(|name| operators(context, name));
            let chosen = chosen.as_ref().and_then(|line| line.to_str());
            program(live, context, chosen, &EDITORS).context("cannot start an editor: set EDITOR")
        }
        Errand::Recorder => {
            endpoint(live, context)?;
            program(
                live,
                context,
                setting(context, "cordon.voice.recorder"),
                &RECORDERS,
            )
            .context("cannot record: install parec, arecord or SoX, or set cordon.voice.recorder")
        }
        Errand::Transcribe(sound) => transcribe(live, context, &sound),
    }
}

fn setting<'a>(context: &'a Context, key: &str) -> Option<&'a str> {
    Some(context.settings.merged.value(key)?.text().trim())
}

/// The command line that the user has `chosen`, or else the first of the `usual` that is there.
fn program(
    live: &Live,
    context: &Context,
    chosen: Option<&str>,
    usual: &[&str],
) -> anyhow::Result<Outcome> {
    let sandboxes = live.agent_context().into_iter().chain([context]);
    let writable = Writable(sandboxes.map(Context::view).collect());
    let search_path = context.variable("PATH").cloned().unwrap_or_default();
    let folders =
        env::split_paths(&search_path).filter(|dir| dir.is_absolute() && !writable.reaches(dir));
    let folders: Vec<_> = folders.collect();
    let find = |line: &str| {
        let mut words = shlex::split(line).unwrap_or_default().into_iter();
        let path = find_program(
            &words.next().unwrap_or_default(),
            &context.cwd,
            &folders,
            &writable,
        )?;
        Ok::<_, String>((path, words.collect()))
    };
    let (path, arguments) = match chosen {
        Some(line) => find(line).map_err(anyhow::Error::msg)?,
        None => usual
            .iter()
            .find_map(|line| find(line).ok())
            .context("none is installed")?,
    };
    let is_passed = |name: &OsString| {
        VARIABLES
            .iter()
            .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let mut environment: Vec<_> = context
        .env
        .clone()
        .into_iter()
        .filter(|(name, _)| is_passed(name))
        .collect();
    // An empty PATH would mean the current directory.
    ensure!(
        !folders.is_empty(),
        "a sandbox can write every folder on PATH"
    );
    environment.push(("PATH".into(), env::join_paths(folders)?));
    Ok(Outcome::Program(Program {
        path: path.into(),
        arguments,
        environment,
    }))
}

fn endpoint<'a>(live: &Live, context: &'a Context) -> anyhow::Result<&'a str> {
    if let Some(url) = setting(context, URL) {
        return Ok(url);
    }
    let lock = context
        .settings
        .merged
        .written(URL)
        .find_map(|setting| match &setting.status {
            Status::Locked(lock) => Some((**lock).clone()),
            _ => None,
        });
    let Some(lock) = lock else {
        bail!("dictation is off: set {URL} in your own settings to a speech-to-text endpoint");
    };
    let refusal = anyhow!("dictation is locked off by {lock} ({})", lock.origin);
    live.log.record(Event {
        operation: Some("dictation".to_owned()),
        ..Event::new(Kind::Permission, Decision::Deny, lock)
    });
    Err(refusal)
}

/// In the form of OpenAI's `/v1/audio/transcriptions`.
fn transcribe(live: &Live, context: &Context, sound: &[u8]) -> anyhow::Result<Outcome> {
    ensure!(
        sound.len() <= LONGEST_RECORDING,
        "the recording is too long"
    );
    live.log.check()?;
    let boundary = new_id();
    let part =
        |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
    let fields = [
        (
            "model",
            setting(context, "cordon.voice.model").or(Some("whisper-1")),
        ),
        ("language", setting(context, "cordon.voice.language")),
        ("response_format", Some("json")),
    ];
    let field =
        |(name, value): (&str, Option<&str>)| Some(format!("{}\r\n\r\n{}\r\n", part(name), value?));
    let head = fields.into_iter().filter_map(field).collect::<String>()
        + &part("file")
        + "; filename=\"speech.wav\"\r\nContent-Type: audio/wav\r\n\r\n";
    let body = [
        head.into_bytes(),
        wave(sound),
        format!("\r\n--{boundary}--\r\n").into_bytes(),
    ]
    .concat();

    let mut request = hyper::Request::post(endpoint(live, context)?).header(
        CONTENT_TYPE,
        format!("multipart/form-data; boundary={boundary}"),
    );
    if let Some(key) = operators(context, KEY) {
        request = request.header(
            AUTHORIZATION,
            format!("Bearer {}", key.to_string_lossy().trim()),
        );
    }
    let request = request
        .body(body.into())
        .with_context(|| format!("{URL} must be a URL, and {KEY} plain text"))?;
    let rules = live.commands.gateway().rules.clone();
    let response = cordon_gateway::fetch(rules, &live.log, request, LONGEST_TRANSCRIPT, PATIENCE);
    let response = response.context("cannot reach the speech-to-text endpoint")?;
    Ok(Outcome::Response(
        response.status().as_u16(),
        response.into_body(),
    ))
}

/// The samples as a WAV file.
fn wave(sound: &[u8]) -> Vec<u8> {
    let samples = &sound[..sound.len() & !1];
    let length = samples.len() as u32;
    let parts: [&[u8]; 11] = [
        b"RIFF",
        &(length + 36).to_le_bytes(),
        b"WAVEfmt ",
        &16u32.to_le_bytes(),
        // Plain samples, and one channel.
        &[1, 0, 1, 0],
        &SAMPLE_RATE.to_le_bytes(),
        &(2 * SAMPLE_RATE).to_le_bytes(),
        // Two bytes, and sixteen bits.
        &[2, 0, 16, 0],
        b"data",
        &length.to_le_bytes(),
        samples,
    ];
    parts.concat()
}
