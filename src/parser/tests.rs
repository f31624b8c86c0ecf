//! Runs formats that misbehave in a real helper, which is this program.

#![expect(
    clippy::disallowed_methods,
    reason = "these are what a format must fail at"
)]

use std::hint::black_box;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};
use std::time::Duration;

use cordon_parser::{Failure, Format, Limits, Parser, Served};

const LIMITS: Limits = Limits {
    input: 8 << 20,
    output: 1024,
    memory: 32 << 20,
    time: Duration::from_secs(60),
};

/// Does what its input says, and tells whether that worked.
struct Obedient;

impl Format for Obedient {
    const NAME: &'static str = "obedient";
    const LIMITS: Limits = LIMITS;
    type Output = Vec<bool>;

    fn parse(input: &[u8]) -> Vec<bool> {
        vec![match input {
            b"open" => std::fs::File::open(".").is_ok(),
            b"socket" => UnixStream::pair().is_ok(),
            b"spawn" => Command::new("/bin/sh").args(["-c", ":"]).status().is_ok(),
            b"environment" => std::env::var_os("PATH").is_some(),
            b"stderr" => rustix::io::write(std::io::stderr(), b"").is_ok(),
            b"allocate" => black_box(Vec::<u8>::new()).try_reserve(1 << 30).is_ok(),
            b"panic" => panic!("as told"),
            b"recurse" => Self::parse(black_box(input)).is_empty(),
            b"flood" => return vec![true; 2048],
            _ => true,
        }]
    }
}

struct Endless;

impl Format for Endless {
    const NAME: &'static str = "endless";
    const LIMITS: Limits = Limits {
        time: Duration::from_millis(50),
        memory: 4 << 30,
        ..LIMITS
    };
    type Output = ();

    fn parse(_: &[u8]) {
        loop {
            std::hint::spin_loop();
        }
    }
}

/// Expects of [`Obedient`] what it does not send.
struct Mistaken;

impl Format for Mistaken {
    const NAME: &'static str = Obedient::NAME;
    const LIMITS: Limits = LIMITS;
    type Output = [u8; 16];

    fn parse(_: &[u8]) -> [u8; 16] {
        [0; 16]
    }
}

fn a_format_can_do_nothing_but_compute() {
    let mut deeds = vec!["open", "spawn", "environment", "stderr"];
    if cfg!(target_os = "linux") {
        deeds.extend(["socket", "allocate"]);
    }
    for deed in deeds {
        let done = |parser: Parser| parser.parse::<Obedient>(deed.as_bytes());
        assert_eq!(done(Parser::in_process()), Ok(vec![true]), "{deed}");
        assert_eq!(done(Parser::confined()), Ok(vec![false]), "{deed}");
    }
}

fn each_failure_has_its_type_and_costs_one_call() {
    let parser = Parser::confined();
    let check = |failure: Option<Failure>, expected| {
        assert_eq!(failure, Some(expected));
        let longest = vec![0; LIMITS.input];
        assert_eq!(parser.parse::<Obedient>(&longest), Ok(vec![true]));
    };
    let obey = |input: &[u8]| parser.parse::<Obedient>(input).err();
    check(obey(b"panic"), Failure::Died);
    check(obey(b"recurse"), Failure::Died);
    check(obey(b"flood"), Failure::BadReply);
    let too_long = vec![0; LIMITS.input + 1];
    check(obey(&too_long), Failure::TooLong(LIMITS.input));
    check(parser.parse::<Mistaken>(b"").err(), Failure::BadReply);
    let timed_out = Failure::TimedOut(Endless::LIMITS.time);
    check(parser.parse::<Endless>(b"").err(), timed_out);
}

fn the_helper_outlives_the_thread_that_asked_for_it() {
    let parser = Parser::confined();
    let call = || assert_eq!(parser.parse::<Obedient>(b""), Ok(vec![true]));
    parser.start();
    call();
    parser.release();
    std::thread::scope(|scope| scope.spawn(call).join().unwrap());
    call();
}

fn main() -> ExitCode {
    let formats = [Served::of::<Obedient>(), Served::of::<Endless>()];
    cordon_parser::serve(&formats).unwrap_or_else(|| {
        a_format_can_do_nothing_but_compute();
        each_failure_has_its_type_and_costs_one_call();
        the_helper_outlives_the_thread_that_asked_for_it();
        println!("parser-helper: ok");
        ExitCode::SUCCESS
    })
}
