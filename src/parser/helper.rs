//! The helper process: it confines itself, and only then reads its channel.

use std::fs::File;
use std::io;
use std::process::ExitCode;

use crate::confine;
use crate::format::{Format, Limits};
use crate::frame::{self, Greeting};

/// A format that a program's helper knows.
#[derive(Clone, Copy)]
pub struct Served {
    name: &'static str,
    limits: Limits,
    parse: fn(&[u8]) -> postcard::Result<Vec<u8>>,
}

impl Served {
    pub const fn of<F: Format>() -> Self {
        Self {
            name: F::NAME,
            limits: F::LIMITS,
            parse: |input| postcard::to_stdvec(&F::parse(input)),
        }
    }
}

/// If this process was started as the helper, serves `formats` until its client lets go. `main`
/// calls it before anything else.
pub fn serve(formats: &[Served]) -> Option<ExitCode> {
    let is_helper = std::env::args_os().nth(1)? == frame::ARGUMENT;
    is_helper.then(|| match answer_calls(formats) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    })
}

fn answer_calls(formats: &[Served]) -> io::Result<()> {
    let mut channel = File::from(cordon_sys::helper::keep_only_stdin()?);
    let most_memory = formats.iter().map(|format| format.limits.memory).max();
    let confined = confine::enter(most_memory.unwrap_or(0));
    let greeting: Greeting = match &confined {
        Ok(_) => Ok(formats.iter().map(|format| format.name.into()).collect()),
        Err(error) => Err(error.to_string()),
    };
    // This fails if the parent died too early for its death to kill this process.
    let greeting = postcard::to_stdvec(&greeting).map_err(io::Error::other)?;
    frame::write(&mut channel, &greeting)?;
    let confined = confined?;
    loop {
        let name = frame::read(&mut channel, frame::SHORT)?;
        let format = formats.iter().find(|format| format.name.as_bytes() == name);
        let format = format.ok_or(io::ErrorKind::Unsupported)?;
        confined.limit_memory(format.limits.memory)?;
        let input = frame::read(&mut channel, format.limits.input)?;
        let output = (format.parse)(&input).map_err(io::Error::other)?;
        frame::write(&mut channel, &output)?;
    }
}
