//! The pipes, beside standard input and output, that a command's own words hand to it.
//!
//! Any other descriptor stays behind, since one that a parent leaked may lead to a shell.

use std::ffi::{OsStr, OsString};
use std::os::fd::{OwnedFd, RawFd};

use cordon_policy::Environment;
use rustix::fs::FileType;

/// What comes before a descriptor's number: in `<(…)`, in a script, and in options like GnuPG's.
const MARKS: [&str; 6] = ["/dev/fd/", "/proc/self/fd/", "<&", ">&", "-fd=", "-fd "];
const JOB_SERVER: &str = "--jobserver-auth=";
const MOST: usize = 64;

/// Each with the number that the command knows it by.
pub type Pipes = Vec<(RawFd, OwnedFd)>;

/// Those of this process's that `argv` names, and those of make's job server.
pub fn named_by(argv: &[OsString], env: &Environment) -> Pipes {
    let line = argv.join(OsStr::new(" "));
    let make = env
        .get(OsStr::new("MAKEFLAGS"))
        .map(|it| it.to_string_lossy());
    let take = |number| {
        let fd = cordon_sys::pipes::inherited(number).ok()?;
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&fd).ok()?.st_mode);
        (kind == FileType::Fifo).then_some((number, fd))
    };
    let numbers = numbers_in(&line.to_string_lossy(), &make.unwrap_or_default());
    numbers.into_iter().filter_map(take).take(MOST).collect()
}

fn numbers_in(line: &str, make_flags: &str) -> Vec<RawFd> {
    let named = MARKS.iter().flat_map(|mark| line.split(mark).skip(1));
    let job_server = make_flags.split(JOB_SERVER).skip(1);
    let starts = named.chain(job_server.flat_map(|ends| ends.splitn(2, ',')));
    let digits = starts.filter_map(|text| text.split(|c: char| !c.is_ascii_digit()).next());
    let mut numbers: Vec<RawFd> = digits.flat_map(str::parse).filter(|&n| n > 2).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}
