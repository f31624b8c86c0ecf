//! Compiles `sandbox-profiles/linux-syscalls.toml` to a seccomp program.
//!
//! The seccompiler crate cannot: it has no action for user notification, gives a filter one action
//! for all of its rules, and compares the call's number with each listed one in turn.

use std::sync::LazyLock;

use libc::sock_filter;
use serde::Deserialize;
use syscalls::Sysno;

const TEXT: &str = include_str!("../../../sandbox-profiles/linux-syscalls.toml");
static PROFILE: LazyLock<Result<Profile, toml::de::Error>> = LazyLock::new(|| toml::from_str(TEXT));

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

/// Offsets in `seccomp_data`. On these little-endian machines an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

/// Something about the session that switches rules on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    UnwatchedReads,
    ReportingMasks,
    UnscopedSignals,
    UnscopedDatagrams,
    PublishedServers,
    NoCapabilities,
    SharedHost,
    SharedSignals,
    UncopiedSockets,
    NoBroker,
    UnjudgedSockets,
    DirectWrites,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Profile {
    rule: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    calls: Vec<String>,
    #[serde(rename = "if")]
    condition: Option<Condition>,
    #[serde(default)]
    when: Vec<Test>,
    action: Action,
    #[serde(rename = "reason")]
    _reason: serde::de::IgnoredAny,
}

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    arg: u32,
    mask: Option<u32>,
    is: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Action {
    #[serde(rename = "allow")]
    Allow,
    #[serde(rename = "broker")]
    Broker,
    #[serde(rename = "pretend")]
    Pretend,
    Eperm,
    Enosys,
    Enotty,
    Eafnosupport,
}

impl Action {
    fn code(self) -> u32 {
        let fail = |errno: i32| libc::SECCOMP_RET_ERRNO | errno as u32;
        match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Broker => libc::SECCOMP_RET_USER_NOTIF,
            Self::Pretend => fail(0),
            Self::Eperm => fail(libc::EPERM),
            Self::Enosys => fail(libc::ENOSYS),
            Self::Enotty => fail(libc::ENOTTY),
            Self::Eafnosupport => fail(libc::EAFNOSUPPORT),
        }
    }
}

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const AND: u16 = (libc::BPF_ALU | libc::BPF_AND | libc::BPF_K) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
const IF_ABOVE: u16 = (libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;

fn statement(code: u16, k: u32) -> sock_filter {
    sock_filter {
        code,
        jt: 0,
        jf: 0,
        k,
    }
}

/// Skips `yes` or `no` instructions.
fn jump(code: u16, k: u32, yes: usize, no: usize) -> Result<sock_filter, String> {
    let short = |distance| u8::try_from(distance).map_err(|_| "a jump is too long".to_owned());
    Ok(sock_filter {
        code,
        jt: short(yes)?,
        jf: short(no)?,
        k,
    })
}

/// Does the part of [`compile`] that needs no plan, for a process that has time to spare.
pub fn prepare() {
    LazyLock::force(&PROFILE);
}

/// The program for a session of which `conditions` hold.
pub fn compile(conditions: &[Condition]) -> Result<Vec<sock_filter>, String> {
    let profile = PROFILE.as_ref().map_err(ToString::to_string)?;
    // The last number stands for all later ones, and so for x32's, which have a high bit set.
    let mut calls = vec![Steps::new(); Sysno::last().id() as usize + 2];
    for rule in &profile.rule {
        if rule
            .condition
            .is_some_and(|condition| !conditions.contains(&condition))
        {
            continue;
        }
        let action = match rule.action {
            Action::Broker if conditions.contains(&Condition::NoBroker) => Action::Allow,
            action => action,
        };
        for call in rule
            .calls
            .iter()
            .filter_map(|name| name.parse::<Sysno>().ok())
        {
            add_step(&mut calls[call.id() as usize], &rule.when, action);
        }
    }
    let mut ranges: Vec<(u32, Steps<'_>)> = (0..).zip(calls).collect();
    for (_, steps) in &mut ranges {
        add_step(steps, &[], Action::Enosys);
    }
    ranges.dedup_by(|(_, later), (_, earlier)| later == earlier);
    let mut program = vec![
        statement(LOAD, ARCH),
        jump(IF_EQUAL, AUDIT_ARCH, 1, 0)?,
        statement(RETURN, Action::Enosys.code()),
        statement(LOAD, NUMBER),
    ];
    program.extend(search(&ranges)?);
    Ok(program)
}

/// What becomes of one call: the first action whose tests all pass.
type Steps<'a> = Vec<(&'a [Test], Action)>;

/// Nothing follows a step with no test.
fn add_step<'a>(steps: &mut Steps<'a>, tests: &'a [Test], action: Action) {
    if steps.last().is_none_or(|(tests, _)| !tests.is_empty()) {
        steps.push((tests, action));
    }
}

pub fn allow_all() -> [sock_filter; 1] {
    [statement(RETURN, Action::Allow.code())]
}

/// Sends the broker each private, writable mapping of more than `bytes`. `RLIMIT_DATA` would refuse
/// it all the same, but tell nobody.
pub fn report_mappings_over(bytes: u64, program: &mut Vec<sock_filter>) {
    const IF_ANY: u16 = (libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K) as u16;
    let test = |code, k, jt, jf| sock_filter { code, jt, jf, k };
    let (high, low) = ((bytes >> 32) as u32, bytes as u32);
    // Every failed test jumps past the last line.
    let check = [
        statement(LOAD, ARCH),
        test(IF_EQUAL, AUDIT_ARCH, 0, 12),
        statement(LOAD, NUMBER),
        test(IF_EQUAL, Sysno::mmap.id() as u32, 0, 10),
        statement(LOAD, ARGUMENTS + 8 * 2),
        test(IF_ANY, libc::PROT_WRITE as u32, 0, 8),
        statement(LOAD, ARGUMENTS + 8 * 3),
        test(IF_ANY, libc::MAP_SHARED as u32, 6, 0),
        statement(LOAD, ARGUMENTS + 8 + 4),
        test(IF_ABOVE, high, 3, 0),
        test(IF_EQUAL, high, 0, 3),
        statement(LOAD, ARGUMENTS + 8),
        test(IF_ABOVE, low, 0, 1),
        statement(RETURN, Action::Broker.code()),
    ];
    program.splice(..0, check);
}

/// A binary search among ranges of call numbers, each given by its first. The kernel runs the program
/// for every number as it installs it, and never again for a call that it allows whatever the
/// arguments are.
fn search(ranges: &[(u32, Steps<'_>)]) -> Result<Vec<sock_filter>, String> {
    const SKIP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
    if let [(_, steps)] = ranges {
        let steps = steps
            .iter()
            .map(|&(tests, action)| step_code(tests, action));
        return Ok(steps.collect::<Result<Vec<_>, _>>()?.concat());
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let (below, last_below) = (search(low)?, high[0].0 - 1);
    let branch = match jump(IF_ABOVE, last_below, below.len(), 0) {
        Ok(near) => vec![near],
        Err(_) => vec![
            jump(IF_ABOVE, last_below, 0, 1)?,
            statement(SKIP, below.len() as u32),
        ],
    };
    Ok([branch, below, search(high)?].concat())
}

/// Returns `action`, or runs off its end. Built from the last test backwards.
fn step_code(tests: &[Test], action: Action) -> Result<Vec<sock_filter>, String> {
    let mut rest = vec![statement(RETURN, action.code())];
    for test in tests.iter().rev() {
        let mut code = vec![statement(LOAD, ARGUMENTS + 8 * test.arg)];
        code.extend(test.mask.map(|mask| statement(AND, mask)));
        for (index, &value) in test.is.iter().enumerate() {
            let others = test.is.len() - index - 1;
            code.push(jump(
                IF_EQUAL,
                value,
                others,
                if others == 0 { rest.len() } else { 0 },
            )?);
        }
        code.append(&mut rest);
        rest = code;
    }
    Ok(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the program as the kernel would.
    fn run(program: &[sock_filter], arch: u32, number: u32, args: [u32; 3]) -> u32 {
        let (mut at, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            at += 1;
            match (code, k) {
                (LOAD, NUMBER) => value = number,
                (LOAD, ARCH) => value = arch,
                (LOAD, _) => value = args[((k - ARGUMENTS) / 8) as usize],
                (AND, _) => value &= k,
                (IF_EQUAL, _) => at += usize::from(if value == k { jt } else { jf }),
                (IF_ABOVE, _) => at += usize::from(if value > k { jt } else { jf }),
                (RETURN, _) => return k,
                _ => at += k as usize,
            }
        }
    }

    fn check(conditions: &[Condition], call: Sysno, args: [i32; 3], expected: Action) {
        let code = run(
            &compile(conditions).unwrap(),
            AUDIT_ARCH,
            call.id() as u32,
            args.map(|arg| arg as u32),
        );
        assert_eq!(code, expected.code(), "{call} {args:?}");
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_profile_names_only_real_calls() {
        let names = PROFILE
            .as_ref()
            .unwrap()
            .rule
            .iter()
            .flat_map(|rule| &rule.calls);
        // That is AArch64's name for `newfstatat`.
        for name in names.filter(|&name| name != "fstatat") {
            assert!(name.parse::<Sysno>().is_ok(), "{name}");
        }
    }

    #[test]
    fn a_call_exists_only_if_a_rule_lets_it() {
        let rules = &PROFILE.as_ref().unwrap().rule;
        let program = compile(&[]).unwrap();
        for number in 0..1024 {
            let name = Sysno::new(number).map_or("", |call| call.name());
            let mut naming = rules
                .iter()
                .filter(|rule| rule.calls.iter().any(|call| call == name));
            let expected = match naming.find(|rule| rule.condition.is_none()) {
                Some(rule) if !rule.when.is_empty() => continue,
                Some(rule) => rule.action,
                None => Action::Enosys,
            };
            assert_eq!(
                run(&program, AUDIT_ARCH, number as u32, [0; 3]),
                expected.code(),
                "{number} {name}"
            );
        }
    }

    #[test]
    fn a_call_that_some_rules_single_out_has_a_last_rule_for_every_other_case() {
        let rules = &PROFILE.as_ref().unwrap().rule;
        for name in rules.iter().flat_map(|rule| &rule.calls) {
            let last = rules
                .iter()
                .rfind(|rule| rule.calls.contains(name))
                .unwrap();
            assert!(last.condition.is_none() && last.when.is_empty(), "{name}");
        }
    }

    #[test]
    fn other_tables_and_newer_calls_do_not_exist() {
        let program = compile(&[]).unwrap();
        let read = Sysno::read.id() as u32;
        assert_eq!(
            run(&program, AUDIT_ARCH, read, [0; 3]),
            Action::Allow.code()
        );
        for (arch, number) in [
            (0x4000_0003, read),
            (AUDIT_ARCH, read | 0x4000_0000),
            (AUDIT_ARCH, 470),
        ] {
            assert_eq!(run(&program, arch, number, [0; 3]), Action::Enosys.code());
        }
    }

    #[test]
    fn only_a_pure_read_passes_the_broker_and_only_when_unwatched() {
        let unwatched = [Condition::UnwatchedReads];
        check(&[], Sysno::openat, [0, 0, libc::O_RDONLY], Action::Broker);
        check(&[], Sysno::openat, [0, 0, libc::O_PATH], Action::Allow);
        check(
            &unwatched,
            Sysno::openat,
            [0, 0, libc::O_DIRECTORY | libc::O_CLOEXEC],
            Action::Allow,
        );
        for flags in [
            libc::O_WRONLY,
            libc::O_RDWR,
            libc::O_CREAT,
            libc::O_TRUNC,
            libc::O_TMPFILE,
        ] {
            check(&unwatched, Sysno::openat, [0, 0, flags], Action::Broker);
        }
    }

    #[test]
    fn older_kernels_get_the_rules_that_stand_in_for_landlock() {
        let older = [Condition::UnscopedDatagrams, Condition::UnscopedSignals];
        let datagram = [libc::AF_UNIX, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0];
        check(&older, Sysno::socketpair, datagram, Action::Eperm);
        check(&[], Sysno::socketpair, datagram, Action::Allow);
        check(
            &older,
            Sysno::socket,
            [libc::AF_UNIX, libc::SOCK_STREAM, 0],
            Action::Allow,
        );
        check(
            &older,
            Sysno::socket,
            [libc::AF_INET, libc::SOCK_DGRAM, 0],
            Action::Allow,
        );
        check(
            &older,
            Sysno::socket,
            [libc::AF_VSOCK, libc::SOCK_STREAM, 0],
            Action::Eafnosupport,
        );
        check(&older, Sysno::kill, [0, 15, 0], Action::Broker);
        check(&older, Sysno::kill, [7, 15, 0], Action::Allow);
        check(&[], Sysno::kill, [0, 15, 0], Action::Allow);
    }
}
